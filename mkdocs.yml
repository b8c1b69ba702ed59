# `make docs` builds this into build/site, after linking the source under the name that it installs as.
site_name: ensembayes
site_description: Bayesian ensembles in PyTorch
site_dir: build/site
use_directory_urls: false  # the built site then also opens from disk
strict: true

theme:
  name: readthedocs
  navigation_depth: 3
extra_css: [site/extra.css]
hooks: [docs/site/hooks.py]
exclude_docs: |
  /site/*.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/typecheck]
          options:
            allow_inspection: false  # read the source, and never import it
            extensions: [docs/site/settings_fields.py]
            heading_level: 2
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: source
            inherited_members: true
            filters: ["!^_"]
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false

nav:
  - index.md
  - Tutorials:
      - tutorials/sweep.md
      - tutorials/agent.md
      - tutorials/own-agent.md
      - tutorials/posterior.md
  - Guides to the agents:
      - guides/training.md
      - guides/environments.md
      - guides/sweeps.md
      - guides/scores.md
      - guides/smc-dqn.md
      - guides/other-agents.md
      - guides/memory.md
      - guides/images.md
      - guides/own-network.md
      - guides/own-agent.md
  - Guides to inference:
      - guides/samplers.md
      - guides/networks.md
      - guides/optimizers.md
      - guides/building-blocks.md
      - guides/regression.md
      - guides/classification.md
      - guides/decision-layer.md
      - guides/kitchen-sinks.md
      - guides/seismic.md
  - Reference:
      - reference/commands.md
      - reference/data.md
      - reference/files.md
      - reference/errors.md
      - changelog.md
  - API:
      - reference/api/index.md
      - reference/api/agents.md
      - reference/api/envs.md
      - reference/api/experiments.md
      - reference/api/models.md
      - reference/api/samplers.md
      - reference/api/support.md
  - Results:
      - results/index.md
      - results/bsuite.md
      - results/smc-dqn.md
      - results/images.md
      - results/paper.md
      - results/baselines.md
      - results/speed.md
      - results/samplers.md
      - results/last-layer.md
      - results/regression.md
      - results/classification.md
      - results/decision-layer.md
      - results/inversion.md
not_in_nav: /examples/
