"""Ships configs/ inside the package; everything else is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

CONFIG_FOLDERS = find_namespace_packages("configs", exclude=["*__pycache__"])

setup(
    packages=[
        *find_packages(include=["mmsgg*"]),
        "mmsgg.configs",
        *(f"mmsgg.configs.{name}" for name in CONFIG_FOLDERS),
    ],
    package_dir={"mmsgg": "mmsgg", "mmsgg.configs": "configs"},
    package_data={"": ["*.html", "*.yml", "py.typed"]},
)
