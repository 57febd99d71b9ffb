# Ethylene after excitation to S1, with the three singlets of pi and pi*.
structures: ethylene.xyz

reference:
  states: 3

dynamics:
  stop_after_ground_state: 5
