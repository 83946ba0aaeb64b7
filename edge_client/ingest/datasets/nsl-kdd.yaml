name: NSL-KDD
family: kdd
columns: [duration, protocol_type, service, flag, src_bytes, dst_bytes, land, wrong_fragment,
  urgent, hot, num_failed_logins, logged_in, num_compromised, root_shell, su_attempted, num_root,
  num_file_creations, num_shells, num_access_files, num_outbound_cmds, is_host_login,
  is_guest_login, count, srv_count, serror_rate, srv_serror_rate, rerror_rate, srv_rerror_rate,
  same_srv_rate, diff_srv_rate, srv_diff_host_rate, dst_host_count, dst_host_srv_count,
  dst_host_same_srv_rate, dst_host_diff_srv_rate, dst_host_same_src_port_rate,
  dst_host_srv_diff_host_rate, dst_host_serror_rate, dst_host_srv_serror_rate,
  dst_host_rerror_rate, dst_host_srv_rerror_rate, class, difficulty]
numbers: [duration, src_bytes, dst_bytes, land, wrong_fragment, urgent, hot, num_failed_logins,
  logged_in, num_compromised, root_shell, su_attempted, num_root, num_file_creations, num_shells,
  num_access_files, num_outbound_cmds, is_host_login, is_guest_login, count, srv_count,
  serror_rate, srv_serror_rate, rerror_rate, srv_rerror_rate, same_srv_rate, diff_srv_rate,
  srv_diff_host_rate, dst_host_count, dst_host_srv_count, dst_host_same_srv_rate,
  dst_host_diff_srv_rate, dst_host_same_src_port_rate, dst_host_srv_diff_host_rate,
  dst_host_serror_rate, dst_host_srv_serror_rate, dst_host_rerror_rate, dst_host_srv_rerror_rate]
categories: [protocol_type, service, flag]
dropped:
  derived from the label: [difficulty]
aliases:
  protocol_type: [protocol, proto]
  difficulty: [difficulty_level, difficulty_score, level, score, last_flag, success_pred]
roles: {duration: duration, protocol: protocol_type}
duration_unit: s
label: [class, label, labels, attack, attack_type, outcome, xAttack, target]
labels: [anomaly]
classes:
  normal: [normal]
  DoS: [apache2, back, land, mailbomb, neptune, pod, processtable, smurf, teardrop, udpstorm]
  Probe: [ipsweep, mscan, nmap, portsweep, saint, satan]
  R2L: [ftp_write, guess_passwd, imap, multihop, named, phf, sendmail, snmpgetattack, snmpguess,
    spy, warezclient, warezmaster, worm, xlock, xsnoop]
  U2R: [buffer_overflow, httptunnel, loadmodule, perl, ps, rootkit, sqlattack, xterm]
benign: [normal]
