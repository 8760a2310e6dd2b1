site_name: keras_gpu_sources
site_dir: build/site
strict: true
use_directory_urls: false # so that the site can be read from a folder
exclude_docs: |
  *.py
  __pycache__
  !/examples/**/*.py

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

not_in_nav: /tests/stand_in/README.md

hooks: [docs/hooks.py]
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 2
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            filters:
              - "!^_"
              # What the layers' bases say to each other.
              - "!^(check_image_shape|start_draws|set_apart|set_value_range|call_resolved|extra_config)$"
              - "!^(plan_as_one_run|plan_resample|draw_move|update_bundle|matrix_at_inference|shifts_pixels)$"
            # Signatures carry the types, and `seed, device, prefetch:` share one entry.
            docstring_options: { warnings: false, warn_unknown_params: false }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - first-lesson.md
  - Make data:
      - Moving code over: porting.md
      - random-numbers.md
      - checking.md
      - Slow simulators: slow-simulators.md
      - samples.md
      - arrays.md
      - images-from-files.md
      - mixing-sources.md
      - using-the-model.md
      - fill-variables.md
      - Tiny models: compiled.md
      - recipes.md
  - Augment:
      - layers.md
      - targets.md
      - clips-and-volumes.md
      - own-layer.md
  - Run:
      - many-gpus.md
      - resuming.md
      - troubleshooting.md
  - Reference:
      - sources.md
      - kernels.md
      - differences-from-keras.md
      - performance.md
      - verification.md
      - how-it-works.md
  - API:
      - api/kgs.md
      - api/layers.md
      - api/random.md
      - api/ops.md
      - api/callbacks.md
  - changelog.md
  - contributing.md
