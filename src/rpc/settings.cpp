#include "settings.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

namespace moeferry::rpc {
namespace {

bool made_of(const std::string& text, const char* characters) {
  return !text.empty() && text.find_first_not_of(characters) == std::string::npos;
}

bool parse_ipv6(const std::string& host, in6_addr* address) {
  return host.size() > 2 && host.front() == '[' && host.back() == ']' &&
         inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), address) == 1;
}

}  // namespace

Address Address::parse(const std::string& text, const std::string& setting) {
  const size_t colon = text.rfind(':');
  const std::string host = text.substr(0, colon), port = colon == text.npos ? "" : text.substr(colon + 1);
  in6_addr ignored;
  const bool named = made_of(host, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_");
  if (!(named || parse_ipv6(host, &ignored)) || !made_of(port, "0123456789") || port.size() > 5 ||
      std::stoi(port) > 65535) {
    throw BadSetting(setting + " is '" + text + "'; write HOST:PORT, such as 127.0.0.1:29600 or [::1]:29600");
  }
  return {host, std::stoi(port)};
}

bool Address::is_loopback() const {
  in_addr four;
  in6_addr six;
  if (inet_pton(AF_INET, host.c_str(), &four) == 1) return ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET;
  return parse_ipv6(host, &six) && IN6_IS_ADDR_LOOPBACK(&six);
}

std::string read_file(const std::string& path, const std::string& setting) {
  constexpr size_t kMost = 1 << 20;
  std::string text(kMost + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  const auto refuse = [&](const char* cause) {
    throw BadSetting("cannot use " + setting + " '" + path + "' (" + cause +
                     "); check the path and the file");
  };
  if (!file || file.read(text.data(), text.size()).bad()) refuse(std::strerror(errno));
  text.resize(file.gcount());
  if (text.empty()) refuse("it is empty");
  if (text.size() > kMost) refuse("it is over 1 MiB");
  return text;
}

std::string authorization_from_env() {
  std::string token = variable("MOEFERRY_TOKEN");
  if (const std::string path = variable("MOEFERRY_TOKEN_FILE"); !path.empty()) {
    if (!token.empty()) throw BadSetting("MOEFERRY_TOKEN and MOEFERRY_TOKEN_FILE are both set; unset one");
    token = read_file(path, "MOEFERRY_TOKEN_FILE");
    token.erase(token.find_last_not_of("\r\n") + 1);
  } else if (token.empty()) {
    return "";
  }
  const auto visible = [](char c) { return c > ' ' && c <= '~'; };
  if (token.size() < 16 || token.size() > 1024 || !std::all_of(token.begin(), token.end(), visible)) {
    throw BadSetting(
        "the token (MOEFERRY_TOKEN or MOEFERRY_TOKEN_FILE) must be 16 to 1024 ASCII characters with no "
        "space; make one with `openssl rand -hex 32`");
  }
  return "Bearer " + token;
}

}  // namespace moeferry::rpc
