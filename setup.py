"""Ships configs/ and the data files inside the package; everything else is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

CONFIG_FOLDERS = find_namespace_packages("configs", exclude=["*__pycache__"])

setup(
    packages=[
        *find_packages(include=["mmsgg*"]),
        "mmsgg.configs",
        *(f"mmsgg.configs.{name}" for name in CONFIG_FOLDERS),
    ],
    package_dir={"mmsgg": "mmsgg", "mmsgg.configs": "configs"},
    package_data={
        "": ["*.html", "*.md", "*.yml"],
        # `mim train` and `mim test` look for their scripts in .mim.
        "mmsgg": ["py.typed", "builtin/*", "server/page/*", ".mim/tools/*.py"],
    },
    # Or setuptools takes a folder of data files for a package that was left out.
    include_package_data=False,
)
