site_name: hmlgsn_fast
# `make docs` copies the pages here in the repository's layout, so their links work in both.
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false # so that the site opens from disk
theme: readthedocs

nav:
  - README.md
  - Layers:
      - docs/choosing.md
      - docs/layers.md
      - docs/freezing.md
  - Text:
      - docs/python.md
      - docs/cli.md
      - docs/routing-and-duplicates.md
      - docs/training.md
      - docs/integrations.md
  - Reference:
      - docs/api.md
      - docs/pair-files.md
      - docs/word-vectors.md
      - docs/model-format.md
      - docs/limits.md
      - docs/platforms.md
      - examples/README.md
      - CHANGELOG.md
  - Results:
      - docs/performance.md
      - docs/accuracy.md
      - docs/model-card.md
  - Internals:
      - docs/architecture.md
      - docs/gpu.md
      - docs/cuda.md
      - CONTRIBUTING.md

# With --strict, a warning fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            # GRU and LSTM document a constructor that they inherit from torch.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
