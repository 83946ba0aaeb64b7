# Also any Zeek log that is labelled the same way.
name: IoT-23 or labelled Zeek conn.log
extends: zeek
signature: [detailed-label, det_label]
label: [detailed-label, det_label]
flag: label
labels: [Benign]
unlabelled: [Unknown, Background]
