# /// script
# dependencies = ["py-rattler"]
# ///
"""Install conda-forge's build of Node. Usage: install_node.py MAJOR_VERSION FOLDER"""

import asyncio
import os
import sys

import rattler


async def install(major_version: str, folder: str) -> None:
    system = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], [f"nodejs {major_version}.*"], virtual_packages=system)
    await rattler.install(packages, target_prefix=os.path.abspath(folder), show_progress=False)


asyncio.run(install(*sys.argv[1:]))
