site_name: bayestream
site_description: Bayesian regression on streams

theme:
  name: material
  # Web fonts would be fetched from another site.
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - Forecast:
      - tutorials/what-will-next-year-bring.md
      - tutorials/from-orders-to-a-plan.md
      - forecasting.md
      - planning.md
  - Measure an effect or a risk:
      - tutorials/did-it-work.md
      - tutorials/how-sure-is-the-risk.md
      - models.md
      - effects.md
      - glm.md
      - smooths.md
      - groups.md
  - With any model:
      - formulas.md
      - keys.md
      - evaluation.md
      - plots.md
      - command-line.md
      - files.md
  - Run a model live:
      - adaptive.md
      - stream.md
      - serve.md
      - actuals.md
      - kafka.md
      - engines.md
      - ecosystem.md
  - Learn the ideas:
      - tutorials/how-sure-is-the-curve.md
      - tutorials/batch-is-streaming.md
      - grids.md
  - Methods:
      - methods/linear.md
      - methods/mixed.md
      - methods/smooths.md
      - methods/glm.md
      - methods/forecaster.md
      - methods/totals.md
      - methods/adaptive.md
      - methods/scores.md
  - Reference:
      - reference.md
      - comparison.md
      - performance.md
      - upgrading.md
      - model-format.md
      - live-files.md
      - design.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
