- id: caulk-check
  name: caulk check
  description: Finds known memory traps in RL scripts and notebooks, without running them.
  entry: caulk check
  language: python
  types_or: [python, jupyter]
  require_serial: true # one process, so that a module that several scripts import is reported once
