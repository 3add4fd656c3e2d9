# For demo.pcap: holds the heavy sender (192.0.2.66) and leaves the light one alone.
rules:
  - name: dns
    match: {proto: udp, dport: 53}
    per: src
    rate: 100pps
    burst: 20
  - name: uplink
    per: all
    rate: 2mbit
