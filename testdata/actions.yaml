# For awkward.pcapng and link-*.pcap: gives every verdict.
unparsed: pass
fragments: apart
rules:
  - name: office
    match: {src: 192.0.2.17}
    exempt: true
  - name: ssh
    match: {proto: tcp, dport: 22, syn: true}
    per: src
    rate: 3/min
    algorithm: sliding-window
  - name: dns
    match: {proto: udp, dport: 53}
    per: src
    rate: 100pps
    burst: 2
    action: dscp=cs1
  - name: downloads
    match: {proto: tcp, sport: 443}
    per: dst
    rate: 25pps
    burst: 2
    action: delay
    max-delay: 200ms
  - name: quic
    match: {proto: udp, dport: 443}
    per: flow
    rate: 10pps
    burst: 5
    action: ecn
