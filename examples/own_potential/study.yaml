structures: co.xyz
protocol: fast

reference:
  method: two-wells
  coupling: 0.2

dynamics:
  duration: 50
