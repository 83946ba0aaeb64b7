"""The public files have the rows, classes and order that their own README gives."""

import pytest

from edge_client.ingest.audit import audit
from tests.edge_client.ingest.reading.files import read

CAPTURE, SHUFFLED, BLOCKS = "capture", "shuffled", "label-blocks"
WEB = "Web Attack - "
CVE, LABELLING = "cicids2017/MachineLearningCVE/", "cicids2017/TrafficLabelling/"

# Where the README gives only totals, the classes are benign and attack rows. Names are checked
# with their counts where it gives them, and the counts alone where it abbreviates the names.
# fmt: off
FILES = {
    "nsl-kdd/KDDTrain+.txt.gz": (125_973, SHUFFLED, {
        "normal": 67_343, "DoS": 45_927, "Probe": 11_656, "R2L": 995, "U2R": 52}),
    "nsl-kdd/KDDTest+.txt.gz": (22_544, SHUFFLED, (9_711, 12_833)),
    "nsl-kdd/KDDTest-21.txt.gz": (11_850, SHUFFLED, (2_152, 9_698)),
    "nsl-kdd/KDDTest-21.arff.gz": (11_850, SHUFFLED, {"normal": 2_152, "anomaly": 9_698}),
    "unsw-nb15/UNSW_NB15_testing-set.csv.gz": (82_332, BLOCKS, {
        "Normal": 37_000, "Generic": 18_871, "Exploits": 11_132, "Fuzzers": 6_062, "DoS": 4_089,
        "Reconnaissance": 3_496, "Analysis": 677, "Backdoor": 583, "Shellcode": 378, "Worms": 44}),
    "unsw-nb15/UNSW_NB15_training-set.head5000.csv.gz": (5_000, BLOCKS, {"Normal": 5_000}),
    "unsw-nb15/UNSW-NB15_1.head20000.csv.gz": (20_000, CAPTURE, {
        "Normal": 18_428, "Fuzzers": 724, "Exploits": 510, "Reconnaissance": 182, "DoS": 68,
        "Generic": 59, "Shellcode": 23, "Worms": 4, "Backdoor": 2}),
    CVE + "Friday-*": (9_998, BLOCKS, {"BENIGN": 9_998}),
    CVE + "th1.csv.gz": (1_006, BLOCKS, (999, 7)),
    CVE + "cicids2017_sample.csv.gz": (12_001, SHUFFLED, (9_637, 2_364)),
    LABELLING + "Friday-*": (299, BLOCKS, {"BENIGN": 299}),
    LABELLING + "baseline_ddos.csv.gz": (1_000, BLOCKS, {"DDoS": 1_000}),
    LABELLING + "baseline_xss.csv.gz": (652, BLOCKS, {WEB + "XSS": 652}),
    "cicids2017/derived/web_attacks_balanced.csv.gz": (7_267, CAPTURE, {
        "BENIGN": 5_087, WEB + "Brute Force": 1_507, WEB + "XSS": 652, WEB + "Sql Injection": 21}),
    "cicids2017/derived/cic_0.01km.csv.gz": (28_303, CAPTURE, (22_662, 5_641)),
    "cicids2017-improved": (43_419, BLOCKS, (5_000, 38_419)),
    "ton-iot": (211_043, BLOCKS, {"normal": 50_000, "mitm": 1_043} | dict.fromkeys(
        ["backdoor", "ddos", "dos", "injection", "password", "ransomware", "scanning", "xss"],
        20_000)),
    "nf-bot-iot-v2": (278_781, SHUFFLED, {
        "DoS": 167_004, "DDoS": 84_552, "Reconnaissance": 25_907, "Benign": 1_285, "Theft": 33}),
    "nf-unsw-nb15-v1": (24_347, SHUFFLED, {
        "Benign": 23_261, "Exploits": 371, "Fuzzers": 292, "Reconnaissance": 184, "Generic": 84,
        "DoS": 76, "Analysis": 30, "Backdoor": 27, "Shellcode": 20, "Worms": 2}),
    "bot-iot": (142, CAPTURE, {"Data_Exfiltration": 118, "Normal": 24}),
    "cic-ddos2019/combined_data.csv.gz": (8_000, BLOCKS, [500] * 16),
    "cic-ddos2019/DrDoS_NTP.part.67.parquet": (8_438, CAPTURE, (6_896, 1_542)),
    "cic-ddos2019/DrDoS_DNS.part.172.parquet": (74_413, CAPTURE, (612, 73_801)),
    "cse-cic-ids2018": (180, SHUFFLED, [40] + [10] * 14),
    "ustc-tfc2016": (110_166, BLOCKS, (41_566, 68_600)),
    "rt-iot2022": (123_117, BLOCKS, (8_108 + 4_146 + 253, 94_659 + 7_750 + 7_630 + 534 + 37)),
    "iot-23": (23_145, CAPTURE, {
        "Benign": 1_923, "DDoS": 14_394, "C&C": 6_706, "PartOfAHorizontalPortScan": 122}),
    "edge-iiotset": (1_229, BLOCKS, {"MITM": 1_229}),
    "ciciot2023": (3_218, BLOCKS, {"Backdoor_Malware": 3_218}),
    "zeek/conn.log.gz": (360, CAPTURE, {}),
    "zeek/json/conn.log.gz": (50, CAPTURE, {}),
    "suricata": (215, CAPTURE, {}),
    "captures/sample.csv.gz": (1, CAPTURE, {}),
}
# fmt: on
PACKETS = {"sample.pcap": 35, "Facetime.pcap": 6_000, "http.pcapng": 650}


@pytest.mark.parametrize("path", FILES)
def test_rows_classes_and_order(path, real_data):
    rows, order, classes = FILES[path]
    found = audit(read(real_data / path))
    assert (found.rows, found.order) == (rows, order)
    if isinstance(classes, dict):
        assert found.classes == classes
    elif isinstance(classes, list):
        assert list(found.classes.values()) == classes
    else:
        benign = sum(found.classes[name] for name in found.benign)
        assert (benign, sum(found.classes.values()) - benign) == classes


def test_no_file_is_left_out(real_data):
    named = [match for path in FILES for match in real_data.glob(path)]
    left = {
        path.name
        for path in real_data.rglob("*")
        if path.is_file() and not any(path.is_relative_to(one) for one in named)
    }
    assert left == {"README.md", *PACKETS}


def test_each_corrected_cicids2017_file_has_the_class_and_rows_of_its_name(real_data):
    paths = list((real_data / "cicids2017-improved").iterdir())
    for path in paths:
        name, _, rows = path.name.removesuffix(".csv.gz").rpartition("_")
        assert audit(read(path)).classes == {name.replace("_", " "): int(rows)}
    assert len(paths) == 16


def test_each_ustc_file_has_the_class_of_its_name(real_data):
    paths = list((real_data / "ustc-tfc2016").glob("*/*"))
    for path in paths:
        (label,) = read(path).labels
        assert (label.name, label.benign) == (path.name.split("_")[0], path.parent.name == "Benign")
    assert len(paths) == 14


@pytest.mark.parametrize("name", PACKETS)
def test_captures_keep_every_packet(name, real_data):
    pytest.importorskip("nfstream")
    table = read(real_data / "captures" / name, features="portable")
    assert table.numeric[:, 1:3].sum() == PACKETS[name]


def test_the_known_leaks_and_copies_of_unsw_nb15_are_reported(real_data):
    found = audit(read(real_data / "unsw-nb15" / "UNSW_NB15_testing-set.csv.gz"))
    assert {"id", "sttl", "dttl", "ct_state_ttl"} <= {one.column for one in found.suspects}
    assert found.duplicates == 26_387
