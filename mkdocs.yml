site_name: epgp
theme: readthedocs
nav:
  - index.md
  - tutorial.md
  - gallery.md
  - How to:
      - equations.md
      - fitting.md
      - sensors.md
      - conditions.md
      - poles.md
      - beyond.md
      - coefficients.md
      - diagnostics.md
      - files.md
      - plots.md
      - scale.md
      - ecosystem.md
  - Reference:
      - api.md
      - command-line.md
      - model-format.md
      - limits.md
  - Background:
      - method.md
      - benchmarks.md
      - architecture.md
