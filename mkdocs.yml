site_name: gpuclust
site_dir: build/manual
strict: true
theme: readthedocs
use_directory_urls: false
hooks: [docs/reference_hook.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - User guide:
      - choosing.md
      - api.md
      - natural.md
      - peaks.md
      - high-dimensional.md
      - modes.md
      - mixture.md
      - selection.md
      - neighbors.md
      - tables.md
      - command.md
      - files.md
      - reports.md
      - gpu.md
      - large-data.md
  - Reference:
      - reference.md
      - benchmarks.md
      - test-status.md
  - Internals:
      - internals/code.md
      - internals/natural.md
      - internals/peaks.md
      - internals/consistency.md
      - internals/high-dimensional.md
      - internals/modes.md
      - internals/mixture.md
      - internals/selection.md
      - internals/neighbors.md
      - internals/partitioning.md
      - internals/kernels.md
