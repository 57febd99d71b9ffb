# The recipe of Martyka et al. (2025), with the loop's settings of its fulvene study.
training:
  steps: 10000000  # no budget: the plateau schedule ends the training
  extras_steps: 10000000
  batch_size: 16
  standardise: false
  energy_unit: hartree
  descriptor:
    first_shift: 0.9
    radial_cutoff: 5.2
    radial_shifts: 16
    radial_eta: 16.0
    angular_cutoff: 3.5
    angular_shifts: 4
    angular_eta: 8.0
    sections: 8
    zeta: 32
  network: {kind: multi-state, hidden: [160, 128, 96], activation: celu}
  loss: {shape: squared, energy: 1.0, force: 0.1, gap: 1.0}
  optimiser: {kind: adamw, rate: 0.001, weight_decay: 0.01, schedule: plateau, patience: 64, final_rate: 0.00001}

dynamics:
  zhu_nakamura: {form: three-point}

learning:
  initial_set: {max_points: 1000, training_steps: 3000}
  training_steps: null
  warm_start: false
  auxiliary_sees_forces: false
  threshold_floor: 0
  stop_factor: 1
  trajectories: 50
  gap_driven_trajectories: 50
  gap_driven_duration: null
  gap_driven: {keep_total_energy: false}
  hop_probability_points: 15
  label_least_certain: false
  points_per_iteration: 300
  max_rounds: 30
  trust: {required: false}
  stability: {enabled: false}
  max_iterations: 200
  max_labels: 50000

# That of Banerjee et al. (2026), but on the default number of frames and with a shortlist, so that it ends in minutes.
analysis:
  decay_modes:
    fold_equivalent: false
    direct_search: false
    imbalance: {neighbours: 60, epochs: 50, exclude_own_trajectory: false}
