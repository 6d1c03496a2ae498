site_name: gpuforge
strict: true
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the theme's fonts would come from the network
  features: [content.code.copy, navigation.footer, search.highlight]
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            merge_init_into_class: true
            line_length: 90
            show_source: false
            show_if_no_docstring: true
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/install-a-package.md
      - tutorials/package-a-library.md
      - tutorials/fix-an-environment.md
  - How-to guides:
      - how-to/install.md
      - how-to/run.md
      - how-to/your-library.md
      - how-to/building.md
      - how-to/wheels.md
      - how-to/splitting.md
      - how-to/releasing.md
      - how-to/doctor.md
      - how-to/doctor-fix.md
      - how-to/verify.md
      - how-to/audit.md
      - how-to/size.md
      - how-to/shards.md
      - how-to/targets.md
      - how-to/networks.md
  - Reference:
      - reference/commands.md
      - reference/api.md
      - reference/json.md
      - reference/install.md
      - reference/rules.md
      - reference/verdicts.md
      - reference/running.md
      - Building:
          - reference/init.md
          - reference/fix.md
          - reference/recipes.md
          - reference/variants.md
          - reference/rebuilds.md
          - reference/sandbox.md
          - reference/resources.md
          - reference/wheels.md
      - Releasing:
          - reference/channel.md
          - reference/machines.md
          - reference/publishing.md
          - reference/workflow.md
      - reference/hardware.md
      - reference/projects.md
      - reference/performance.md
      - reference/stability.md
      - reference/glossary.md
      - CHANGELOG.md
  - Design:
      - design/architecture.md
      - design/probe.md
      - design/loader.md
      - design/versions.md
      - CONTRIBUTING.md
  - moeferry:
      - moeferry/library.md
      - moeferry/packages.md
      - moeferry/torch.md
      - moeferry/jax.md
      - moeferry/groups.md
      - moeferry/rdma.md
      - moeferry/mpi.md
      - moeferry/rpc.md
      - moeferry/compiling.md
      - moeferry/performance.md
