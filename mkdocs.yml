site_name: xfda
site_description: Functional data analysis on xarray
theme:
  name: material
  font: false
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
markdown_extensions: [tables, pymdownx.superfences, pymdownx.highlight, { toc: { permalink: true } }]
validation: { omitted_files: warn, anchors: warn }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            heading_level: 3
            filters: ["!^_"]
nav:
  - Getting started: index.md
  - Data: data.md
  - Methods:
      - Mean, covariance and FPCA: fpca.md
      - Two curves together: cross-covariance.md
      - A curve response: curve-response.md
      - A scalar response: scalar-response.md
      - Sliced inverse regression: sir.md
  - Clusters and large data: scale.md
  - scikit-learn: scikit-learn.md
  - Coming from other tools: coming-from.md
  - Accuracy: accuracy.md
  - Speed: speed.md
  - Limits: limits.md
  - Saved results: files.md
  - Architecture: architecture.md
  - Reference: api.md
exclude_docs: figures.py
