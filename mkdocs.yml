site_name: rlmaps
site_description: Simulate and fit trial-by-trial reinforcement-learning models of behaviour.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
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
  - pymdownx.highlight: {use_pygments: true, noclasses: true}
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
  - Concepts: concepts.md
  - How to:
      - Your data: data.md
      - Which method to choose: methods.md
      - What to do about each flag: flags.md
      - A drug, a laser or symptoms: conditions.md
      - Many sessions, and reliability: sessions.md
      - Comparison, recovery and power: analyses.md
      - Predictive checks: checks.md
      - Ceilings and model search: discovery.md
      - Results for a paper: paper.md
      - Writing a part or a response: parts.md
      - Debugging a model: debugging.md
      - Sweeps: sweeps.md
      - Regressors and patterns: neural.md
      - GPUs and clusters: hardware.md
      - Foraging: foraging.md
      - Two-step tasks: two_step.md
      - Volatility: volatility.md
      - Coming from hBayesDM: hbayesdm.md
      - From R: r.md
  - Papers:
      - Ballard 2019: ballard2019.md
      - Costa 2023: costa2023.md
      - Song 2025: song2025.md
  - Reference:
      - Fitting: fitting.md
      - Hierarchical fits: bayes.md
      - Your own model or task: extending.md
      - Models and tasks: models.md
      - Model pages: model_pages.md
      - API: api.md
      - Validation: validation.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md
      - Changelog: CHANGELOG.md
