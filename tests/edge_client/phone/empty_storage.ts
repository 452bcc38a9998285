// Stands in for idb-keyval under Node, which has no IndexedDB. It keeps nothing, so each device starts afresh.

export const get = async () => undefined;
export const set = async () => {};
