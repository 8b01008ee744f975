// The simulator's end of ns3-gym's protocol, for observations and actions that are vectors of uint32.
// Those few messages are encoded by hand, so that users need no protoc.
#pragma once

#include <zmq.h>

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

namespace wire {

using Bytes = std::string;
constexpr int kVarint = 0, kSized = 2, kFloat = 5;  // Protobuf's wire types.

inline Bytes Varint(uint64_t value) {
  Bytes out;
  for (; value >= 128; value >>= 7) out += static_cast<char>(value | 128);
  return out + static_cast<char>(value);
}

inline Bytes Number(int field, uint64_t value) { return Varint(field << 3 | kVarint) + Varint(value); }

inline Bytes Nested(int field, const Bytes& body) { return Varint(field << 3 | kSized) + Varint(body.size()) + body; }

inline Bytes Float(int field, float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  Bytes out = Varint(field << 3 | kFloat);
  for (int shift = 0; shift < 32; shift += 8) out += static_cast<char>(bits >> shift);
  return out;
}

inline uint64_t ReadVarint(const Bytes& in, size_t& at) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint8_t byte = in.at(at++);
    value |= static_cast<uint64_t>(byte & 127) << shift;
    if (byte < 128) return value;
  }
  throw std::runtime_error("the agent sent a malformed number");
}

// The body of a sized field; empty if the message lacks it.
inline Bytes Find(const Bytes& message, uint64_t field) {
  for (size_t at = 0; at < message.size();) {
    const uint64_t key = ReadVarint(message, at), size = ReadVarint(message, at);
    if ((key & 7) != kSized) continue;  // The agent's other fields are all varints.
    if (key >> 3 == field) return message.substr(at, size);
    at += size;
  }
  return {};
}

}  // namespace wire

class AgentLink {
 public:
  AgentLink(int port, uint32_t observations, uint32_t actions) : m_socket(zmq_socket(zmq_ctx_new(), ZMQ_REQ)) {
    zmq_connect(m_socket, ("tcp://127.0.0.1:" + std::to_string(port)).c_str());
    Exchange(wire::Nested(3, Space(observations)) + wire::Nested(4, Space(actions)));  // SimInitMsg
  }

  // Sends an EnvStateMsg. Returns the action, which is empty if the agent wants to stop.
  std::vector<uint32_t> Ask(const std::vector<uint32_t>& observation, bool last) {
    using namespace wire;
    Bytes values;
    for (uint32_t value : observation) values += Varint(value);
    const Bytes box = Number(1, kUint) + Nested(2, Varint(observation.size())) + Nested(4, values);
    const Bytes reply = Exchange(Nested(1, Box("BoxDataContainer", box)) + Number(3, last));
    const Bytes packed = Find(Find(Find(Find(reply, 1), 2), 2), 4);  // actData.data.value.uintData
    std::vector<uint32_t> action;
    for (size_t at = 0; at < packed.size();) action.push_back(ReadVarint(packed, at));
    return action;
  }

 private:
  static constexpr int kBox = 2, kUint = 2;

  static wire::Bytes Box(const std::string& type, const wire::Bytes& body) {
    using namespace wire;
    return Number(1, kBox) + Nested(2, Nested(1, "type.googleapis.com/ns3opengym." + type) + Nested(2, body));
  }

  static wire::Bytes Space(uint32_t size) {
    using namespace wire;
    return Box("BoxSpace", Float(2, static_cast<float>(UINT32_MAX)) + Number(3, kUint) + Nested(4, Varint(size)));
  }

  wire::Bytes Exchange(const wire::Bytes& request) {
    char reply[1024];
    zmq_send(m_socket, request.data(), request.size(), 0);
    const int size = zmq_recv(m_socket, reply, sizeof reply, 0);
    if (size < 0 || size > static_cast<int>(sizeof reply)) throw std::runtime_error("the agent sent no usable reply");
    return wire::Bytes(reply, size);
  }

  void* m_socket;
};
