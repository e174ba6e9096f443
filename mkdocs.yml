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
  - Start here: index.md
  - Learn:
      - A first batch: first-batch.md
      - own-files.md
      - links.md
      - several-machines.md
      - Every day: versions.md
      - errors.md
  - Tutorials:
      - A recommender: tutorial-movielens.md
      - A prediction on a database: tutorial-formula-1.md
  - Coming from:
      - PyG: coming-from-pyg.md
      - DGL: coming-from-dgl.md
      - bess-kge: coming-from-bess-kge.md
  - Sample:
      - sampling.md
      - views.md
      - labor.md
      - recipes.md
  - Train:
      - training.md
      - trimming.md
      - evaluating.md
      - jobs.md
      - ray-data.md
  - Scale up:
      - large-graphs.md
      - cluster.md
      - locality.md
      - sizing.md
  - Knowledge graphs and IPUs:
      - BESS sampling: bess.md
      - ipu.md
  - Exact rules:
      - Building: building.md
      - Sampling: rules/sampling.md
      - Links: rules/links.md
      - Layers, LABOR, views and recipes: rules/methods.md
      - Training: rules/training.md
      - Jobs: rules/jobs.md
      - Stores: rules/stores.md
      - Clusters: rules/cluster.md
      - BESS and IPU feeds: rules/bess.md
  - Look up:
      - api.md
      - reference.md
      - benchmarks.md
      - store.md
      - architecture.md
