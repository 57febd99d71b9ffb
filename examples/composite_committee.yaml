# The recipe of Li et al. (2021) on CH2NH2+, on a small budget: a composite initial set, inverse-distance networks,
# a committee, exploration at a raised temperature, and Zhu-Nakamura hopping.
structures: methaniminium.xyz

reference:
  method: casscf
  basis: 6-31G
  active_space: {electrons: 12, orbitals: 7}

training:
  descriptor: {kind: inverse-distance}

learning:
  initial_set:
    composite: {wigner_points: 40, path_steps: 8, displacements: 3, trajectories: 4, duration: 20, snapshot_interval: 2}
  committee: {members: 2}
  temperature: 1200
  training_steps: 3000
  trajectories: 250
  gap_driven_trajectories: 0
  points_per_iteration: 120
  trust: {frames: 50}
  max_iterations: 4

dynamics:
  hopping: zhu-nakamura
  temperature: 300
  trajectories: 500
  stop_after_ground_state: 5
