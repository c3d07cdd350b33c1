site_name: gpuplan
strict: true
use_directory_urls: false
hooks: [tools/site_hooks.py]
not_in_nav: /schemas/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # or it would load a script from another host
  navigation_depth: 2
extra_css: [site.css]

markdown_extensions:
  - toc: {permalink: true}

nav:
  - Contents: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - advise.md
      - from-prometheus.md
      - leaving-an-api.md
      - renewal.md
      - two-clouds.md
      - after-signing.md
  - Your inputs:
      - plan.md
      - inputs.md
      - live-server.md
      - load-tests.md
      - prometheus.md
      - billing.md
      - prices.md
      - ahead.md
      - serving.md
  - Using the answer:
      - sharing.md
      - export.md
      - track.md
  - Other tools:
      - web.md
      - diagnose.md
      - models.md
      - compare.md
      - hardware.md
  - Method and accuracy:
      - method.md
      - simulator.md
      - estimates.md
      - accuracy.md
      - scale.md
  - Reference:
      - glossary.md
      - plan-keys.md
      - flags.md
      - commands.md
      - json.md
      - code.md
      - CHANGELOG.md
