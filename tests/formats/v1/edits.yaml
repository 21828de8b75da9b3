format_version: 1
add:
  - {class: truck, at: [9, 3.5], velocity: [0, -1.75], until_s: 2, relative_to: ego}
remove: [1, [12, -4]]
move:
  - {object: 2, by: [0, 1.5], turn_deg: 20}
ego: {by: [0, 0.5]}
rig: {pitch_deg: -5, cameras: [CAM_FRONT]}
lanes:
  - {path: [[0, -7], [40, -7]], width: 3.5}
bend: {start: 10, length: 40, turn_deg: 30}
