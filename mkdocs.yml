site_name: rlmaps
site_description: Simulate and fit trial-by-trial reinforcement-learning models of behaviour.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
hooks: [docs/hooks.py]
exclude_docs: |
  /*.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            members_order: source
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
nav:
  - Home: README.md
  - Tutorial: tutorial.md
  - How to:
      - Your data: data.md
      - Fitting: fitting.md
      - Your own model or task: extending.md
      - Conditions, groups and ties: conditions.md
      - Comparison, recovery and power: analyses.md
      - Predictive checks: checks.md
      - Ceilings and model search: discovery.md
      - Hierarchical fits: bayes.md
      - Sweeps: sweeps.md
      - Regressors and patterns: neural.md
      - GPUs and clusters: hardware.md
      - Foraging: foraging.md
      - Two-step tasks: two_step.md
      - Volatility: volatility.md
      - Coming from hBayesDM: hbayesdm.md
  - Papers:
      - Ballard 2019: ballard2019.md
      - Costa 2023: costa2023.md
      - Song 2025: song2025.md
  - Reference:
      - Models and tasks: models.md
      - Model pages: model_pages.md
      - API: api.md
      - Validation: validation.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md
      - Changelog: CHANGELOG.md
