site_name: raysample
site_dir: build/site
use_directory_urls: false  # so that the site can be read from the disk

theme:
  font: false  # or each page would fetch one
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warnings: false}  # griffe sees no arguments of a NamedTuple
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Learn:
      - first-batch.md
      - building.md
      - links.md
      - several-machines.md
      - versions.md
      - errors.md
  - Tutorials:
      - tutorial-movielens.md
      - tutorial-formula-1.md
  - Coming from:
      - PyG: coming-from-pyg.md
      - DGL: coming-from-dgl.md
      - bess-kge: coming-from-bess-kge.md
  - Tasks:
      - training.md
      - evaluating.md
      - labor.md
      - trimming.md
      - views.md
      - recipes.md
      - large-graphs.md
      - locality.md
      - sizing.md
      - bess.md
      - ipu.md
  - Look up:
      - sampling.md
      - cluster.md
      - api.md
      - reference.md
      - benchmarks.md
      - store.md
      - architecture.md
