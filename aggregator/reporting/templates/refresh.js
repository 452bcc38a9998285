// Replaces each part of the page when it changes, keeping what the reader has opened or scrolled.
for (const part of document.querySelectorAll("#live, #figures")) (async function refresh(shown) {
  const html = document.hidden ? shown : await fetch(part.id).then((r) => (r.ok ? r.text() : null), () => null);
  if (part.id === "live") document.getElementById("gone").hidden = html !== null;
  if (html && html !== shown) {
    const kept = [...part.querySelectorAll("details[id], .scroll[id]")].map((e) => [e.id, e.open, e.scrollTop, e.scrollLeft]);
    part.innerHTML = html;
    for (const [id, open, scrollTop, scrollLeft] of kept) Object.assign(document.getElementById(id) ?? {}, { open, scrollTop, scrollLeft });
  }
  setTimeout(refresh, part.id === "live" ? 1000 : 4000, html ?? shown);
})("");
