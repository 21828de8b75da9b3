format_version: 1
cameras:
  front:
    images: front.mp4
    lens: fisheye
    fov_deg: 190
    distortion: [0.01, 0, 0, 0]
    intrinsics: [24, 24, 32, 16]
    position: [1.7, 0, 1.5]
    yaw_deg: 0
lidar: {scans: scans, position: [1, 0, 1.8], quaternion_wxyz: [1, 0, 0, 0]}
poses: poses.csv
boxes: boxes.csv
classes: {van: car}
