// One bulk TCP flow across a dumbbell, whose congestion window an agent sets at fixed times.
//
//   sender ──access── router ──bottleneck── router ──access── receiver
//
// Observations have ns3-gym's time-based layout, and a 17th value: the segments that were sent again.
// They come from the socket's traces, so ns-3's own algorithms are measured just as the agent is.

#include <ns3/applications-module.h>
#include <ns3/core-module.h>
#include <ns3/internet-module.h>
#include <ns3/network-module.h>
#include <ns3/point-to-point-module.h>
#include <ns3/traffic-control-helper.h>

#include <algorithm>
#include <cmath>

#include "agent_link.h"

using namespace ns3;

struct Settings {
  uint32_t port = 5555, seed = 1, queue = 50, segment = 536;
  double bandwidth = 2, delay = 20, loss = 0, duration = 20, period = 0.1;
  std::string control = "Agent";
};

std::vector<uint32_t> g_action;  // The slow-start threshold and the window, in bytes; empty before the first.

class TcpAgent : public TcpNewReno {
 public:
  static TypeId GetTypeId() {
    static TypeId id = TypeId("ns3::TcpAgent").SetParent<TcpNewReno>().AddConstructor<TcpAgent>();
    return id;
  }
  std::string GetName() const override { return "TcpAgent"; }
  Ptr<TcpCongestionOps> Fork() override { return CopyObject<TcpAgent>(this); }

  uint32_t GetSsThresh(Ptr<const TcpSocketState> state, uint32_t inFlight) override {
    return g_action.empty() ? TcpNewReno::GetSsThresh(state, inFlight) : g_action.at(0);
  }
  void IncreaseWindow(Ptr<TcpSocketState> state, uint32_t) override {
    if (!g_action.empty()) state->m_cWnd = g_action.at(1);
  }
};
NS_OBJECT_ENSURE_REGISTERED(TcpAgent);

class Reporter {
 public:
  Reporter(const Settings& settings, Ptr<BulkSendApplication> sender, Ptr<PacketSink> receiver)
      : m_settings(settings), m_sender(sender), m_receiver(receiver), m_agent(settings.port, 17, 2),
        m_stepsLeft(std::max(1L, std::lround(settings.duration / settings.period))) {}

  void Listen() {
    Ptr<Socket> socket = m_sender->GetSocket();
    socket->TraceConnectWithoutContext("Tx", MakeCallback(&Reporter::OnSend, this));
    socket->TraceConnectWithoutContext("RTT", MakeCallback(&Reporter::OnRtt, this));
    socket->TraceConnectWithoutContext("CongestionWindow", MakeBoundCallback(&Keep, &m_window));
    socket->TraceConnectWithoutContext("SlowStartThreshold", MakeBoundCallback(&Keep, &m_threshold));
  }

 private:
  static void Keep(uint32_t* kept, uint32_t, uint32_t value) { *kept = value; }

  void OnSend(Ptr<const Packet> packet, const TcpHeader& header, Ptr<const TcpSocketBase>) {
    if (packet->GetSize() == 0) return;
    m_resent += header.GetSequenceNumber() < m_highestSent;
    m_highestSent = std::max(m_highestSent, header.GetSequenceNumber() + static_cast<int32_t>(packet->GetSize()));
  }

  void OnRtt(Time, Time rtt) {
    if (m_rtt == 0) Simulator::ScheduleNow(&Reporter::Report, this);  // The connection is up.
    m_rtt = std::max<int64_t>(1, rtt.GetMicroSeconds());
    m_minRtt = std::min(m_minRtt, m_rtt);
  }

  void Report() {
    const uint32_t segment = m_settings.segment, delivered = m_receiver->GetTotalRx() / segment - m_delivered;
    const auto now = static_cast<uint32_t>(Simulator::Now().GetMicroSeconds());
    const auto throughput = static_cast<uint32_t>(delivered * segment / m_settings.period);
    g_action = m_agent.Ask(
        {1, 1, now, 0, m_threshold, m_window, segment, 0, 0, delivered, 0, m_rtt, m_minRtt, 0, 0, throughput, m_resent},
        m_stepsLeft-- == 0);
    if (g_action.empty()) std::_Exit(0);  // Nothing is left to write.
    m_delivered += delivered;
    m_resent = 0;
    Simulator::Schedule(Seconds(m_settings.period), &Reporter::Report, this);
  }

  const Settings m_settings;
  Ptr<BulkSendApplication> m_sender;
  Ptr<PacketSink> m_receiver;
  AgentLink m_agent;
  long m_stepsLeft;
  SequenceNumber32 m_highestSent;
  uint32_t m_window = 0, m_threshold = 0, m_delivered = 0, m_resent = 0;
  uint32_t m_rtt = 0, m_minRtt = UINT32_MAX;  // Microseconds, as TCP itself estimates them.
};

Settings ReadSettings(int argc, char** argv) {
  Settings settings;
  CommandLine line;
  line.AddValue("openGymPort", "The agent's port", settings.port);
  line.AddValue("simSeed", "Seeds the random losses", settings.seed);
  line.AddValue("bandwidth", "The bottleneck's, in Mbit/s", settings.bandwidth);
  line.AddValue("delay", "One way, in milliseconds", settings.delay);
  line.AddValue("queue", "The bottleneck's, in packets", settings.queue);
  line.AddValue("loss", "The share of packets that the bottleneck loses at random", settings.loss);
  line.AddValue("duration", "Seconds", settings.duration);
  line.AddValue("period", "Seconds between actions", settings.period);
  line.AddValue("segment", "Bytes", settings.segment);
  line.AddValue("control", "Agent, or one of ns-3's algorithms, such as NewReno", settings.control);
  line.Parse(argc, argv);
  return settings;
}

// Returns the receiver's address.
Ipv4Address Connect(NodeContainer nodes, const Settings& settings) {
  InternetStackHelper stack;
  stack.SetIpv6StackInstall(false);
  stack.Install(nodes);
  Ipv4AddressHelper addresses("10.0.0.0", "255.255.255.0");
  Ipv4Address farthest;
  for (uint32_t hop = 0; hop < 3; ++hop) {
    const bool bottleneck = hop == 1;
    PointToPointHelper link;
    link.SetDeviceAttribute("DataRate", DataRateValue(DataRate(settings.bandwidth * (bottleneck ? 1e6 : 5e6))));
    link.SetChannelAttribute("Delay", TimeValue(Seconds(settings.delay * (bottleneck ? 8e-4 : 1e-4))));
    const QueueSize queue(QueueSizeUnit::PACKETS, bottleneck ? settings.queue : 1000000);
    link.SetQueue("ns3::DropTailQueue", "MaxSize", QueueSizeValue(queue));
    NetDeviceContainer devices = link.Install(nodes.Get(hop), nodes.Get(hop + 1));
    farthest = addresses.Assign(devices).GetAddress(1);
    addresses.NewNetwork();
    TrafficControlHelper().Uninstall(devices);  // ns-3 would put FQ-CoDel before each queue.
    if (bottleneck) {
      auto errors = CreateObject<RateErrorModel>();
      errors->SetUnit(RateErrorModel::ERROR_UNIT_PACKET);
      errors->SetRate(settings.loss);
      devices.Get(1)->SetAttribute("ReceiveErrorModel", PointerValue(errors));
    }
  }
  Ipv4GlobalRoutingHelper::PopulateRoutingTables();
  return farthest;
}

int main(int argc, char** argv) {
  const Settings settings = ReadSettings(argc, argv);
  RngSeedManager::SetRun(settings.seed);
  Config::SetDefault("ns3::TcpL4Protocol::SocketType", TypeIdValue(TypeId::LookupByName("ns3::Tcp" + settings.control)));
  Config::SetDefault("ns3::TcpSocket::SegmentSize", UintegerValue(settings.segment));
  Config::SetDefault("ns3::TcpSocketState::EnablePacing", BooleanValue(settings.control == "Bbr"));
  for (const char* buffer : {"ns3::TcpSocket::SndBufSize", "ns3::TcpSocket::RcvBufSize"}) {
    Config::SetDefault(buffer, UintegerValue(1 << 22));
  }

  NodeContainer nodes;
  nodes.Create(4);
  const InetSocketAddress destination(Connect(nodes, settings), 5000);
  BulkSendHelper sender("ns3::TcpSocketFactory", destination);
  sender.SetAttribute("SendSize", UintegerValue(64 * settings.segment));
  PacketSinkHelper receiver("ns3::TcpSocketFactory", destination);
  Reporter reporter(settings, DynamicCast<BulkSendApplication>(sender.Install(nodes.Get(0)).Get(0)),
                    DynamicCast<PacketSink>(receiver.Install(nodes.Get(3)).Get(0)));
  Simulator::Schedule(NanoSeconds(1), &Reporter::Listen, &reporter);  // The socket exists once the sender starts.
  Simulator::Run();
  std::cerr << "no connection was made";
  return 1;
}
