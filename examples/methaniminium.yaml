# The methaniminium cation, CH2NH2+, after excitation to S1. Its charge is on the comment line of the XYZ file.
structures: methaniminium.xyz

reference:
  method: casscf
  basis: 6-31G
  states: 2
  # All occupied valence orbitals and pi*. In a smaller space, sigma and pi orbitals swap and the energies jump.
  active_space: {electrons: 12, orbitals: 7}

dynamics:
  duration: 100  # fs
  # With 9 eV to spare, the ground state soon breaks bonds, which this active space cannot describe.
  stop_after_ground_state: 5
