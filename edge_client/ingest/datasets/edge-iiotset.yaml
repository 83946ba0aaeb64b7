name: Edge-IIoTset
family: edge-iiotset
numbers: [arp.opcode, arp.hw.size, icmp.unused, http.content_length, http.response, http.tls_port,
  tcp.ack, tcp.connection.fin, tcp.connection.rst, tcp.connection.syn, tcp.connection.synack,
  tcp.dstport, tcp.flags, tcp.flags.ack, tcp.len, tcp.seq, udp.time_delta, dns.qry.name.len,
  dns.qry.qu, dns.qry.type, dns.retransmission, dns.retransmit_request, mqtt.conack.flags,
  mqtt.conflag.cleansess, mqtt.conflags, mqtt.hdrflags, mqtt.len, mqtt.msgtype, mqtt.proto_len,
  mqtt.topic_len, mqtt.ver, mbtcp.len, mbtcp.unit_id]
categories: [http.request.method, http.request.version, mqtt.protoname]
dropped:
  time: [frame.time, icmp.transmit_timestamp]
  address: [ip.src_host, ip.dst_host, arp.dst.proto_ipv4, arp.src.proto_ipv4]
  source port: [tcp.srcport, udp.port]
  identifier: [icmp.checksum, icmp.seq_le, tcp.ack_raw, tcp.checksum, udp.stream, mbtcp.trans_id,
    dns.retransmit_request_in]
  free text: [http.file_data, http.request.uri.query, http.referer, http.request.full_uri,
    tcp.options, tcp.payload, dns.qry.name, mqtt.msg, mqtt.msg_decoded_as, mqtt.topic]
# A field with several values pushes the rest of its row into the wrong columns.
may_hold_text: ["*"]
label: Attack_type
flag: Attack_label
benign: Normal
notes:
  - The rows of Edge-IIoTset are packets, not flows.
