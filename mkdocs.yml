site_name: pgjax
site_description: Fast, seed-parallel policy gradients in JAX
use_directory_urls: false # so that the built pages also open from the file system
exclude_docs: |
  hooks.py
  __pycache__/
hooks:
  - docs/hooks.py
watch:
  - pgjax

theme:
  name: material
  font: false # the default fonts load from the network
  features:
    - content.code.copy
    - navigation.sections

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            signature_crossrefs: true

nav:
  - Home: index.md
  - tutorial.md
  - paper.md
  - Algorithms:
      - REINFORCE: algorithms/reinforce.md
      - NPG: algorithms/npg.md
      - TRPO: algorithms/trpo.md
      - A2C: algorithms/a2c.md
      - PPO: algorithms/ppo.md
      - algorithms/differences.md
  - Guides:
      - environments.md
      - suites.md
      - observations.md
      - sweeps.md
      - clusters.md
      - accelerators.md
      - extending.md
      - reports.md
      - evaluation.md
      - trackers.md
  - Reference:
      - settings.md
      - reference.md
      - run-directory.md
      - architecture.md
  - Measurements:
      - benchmarks.md
      - exact.md
      - Natural and vanilla gradients: study.md
