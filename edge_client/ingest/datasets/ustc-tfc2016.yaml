# Wireshark's conversation tables of the captures. The captures themselves are in pcap.yaml.
name: USTC-TFC2016
family: conversations
numbers: [Packets, Bytes, Packets A → B, Bytes A → B, Packets B → A, Bytes B → A, Duration,
  Bits/s A → B, Bits/s B → A]
dropped:
  identifier: [Stream ID]
  address: [Address A, Address B]
  identifies the capture: [Port A, Port B, Rel Start]
from_path:
  - '/(?P<flag>Benign|Malware)/(?P<label>[^/.]+?)([-_](TCP|UDP|\d+))*(/[^/]+|\.[^/]*)$'
  - '/(?P<label>BitTorrent|Facetime|FTP|Gmail|MySQL|Outlook|Skype|SMB|Weibo|WorldOfWarcraft)([-_](TCP|UDP|\d+))*\.[^/]*$'
  - '/(?P<label>Cridex|Geodo|Htbot|Miuref|Neris|Nsis-ay|Shifu|Tinba|Virut|Zeus)([-_](TCP|UDP|\d+))*\.[^/]*$'
  - '_(?P<protocol>TCP|UDP)\.[^/]*$'
roles:
  source_address: Address A
  destination_address: Address B
  destination_port: Port B
  protocol: path_protocol
  duration: Duration
  forward_packets: Packets A → B
  backward_packets: Packets B → A
  forward_bytes: Bytes A → B
  backward_bytes: Bytes B → A
duration_unit: s
byte_layer: frame
label: [label, path_label]
flag: path_flag
benign: [Benign, BitTorrent, Facetime, FTP, Gmail, MySQL, Outlook, Skype, SMB, Weibo,
  WorldOfWarcraft]
