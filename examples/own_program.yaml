# A study whose labels come from a script. First: msml setup --program "$(which python)" --code python
structures: methaniminium.xyz
protocol: fast

reference:
  method: command
  level_of_theory: CIS/6-31G by own_program.py
  multireference: false
  files: [own_program.py]
  arguments: [own_program.py, 6-31G]
  frames_per_call: 10

resources:
  labelling: {code: python@localhost}
