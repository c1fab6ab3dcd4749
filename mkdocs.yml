site_name: bayes_hmm
site_description: Bayesian hidden Markov models in discrete time, continuous time and semi-Markov form
site_dir: build/site
use_directory_urls: false
exclude_docs: /tools/
watch: [bayes_hmm, case_studies, README.md, CHANGELOG.md]

# A link to a missing page or heading is a warning, and a warning fails the build.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# The site is laid out like the repository, so a relative link means the same in both.
hooks:
  - docs/tools/repository.py
  - docs/tools/reference.py

theme:
  name: material
  font: false  # web fonts would need a network
  features: [content.code.copy, navigation.footer, search.highlight, toc.follow]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false  # a PyMC distribution takes its arguments through `dist`
              warn_missing_types: false
            docstring_section_style: list
            filters: ["!^_"]
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

# The hooks add the case studies and the API reference.
nav:
  - Home: README.md
  - Getting started:
      - docs/install.md
      - docs/tutorial.md
      - docs/choosing.md
      - docs/coming-from.md
  - Building a model:
      - docs/data.md
      - docs/movement.md
      - docs/emissions.md
      - docs/covariates.md
      - docs/multilevel.md
      - docs/priors.md
      - docs/durations.md
      - docs/continuous-time.md
      - docs/own-models.md
  - After the fit:
      - docs/populations.md
      - docs/results-by-group.md
      - docs/checking.md
      - docs/number-of-states.md
      - docs/label-switching.md
      - docs/saving.md
  - How it works:
      - docs/mathematics.md
      - docs/validation.md
      - docs/performance.md
      - docs/architecture.md
      - docs/sources.md
  - Changes: CHANGELOG.md
