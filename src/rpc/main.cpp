// moeferry-master's command line.
#include <sys/resource.h>

#include <iostream>
#include <map>

#include "server.hpp"

namespace moeferry::rpc {
namespace {

constexpr char kHelp[] = R"(Usage: moeferry-master [OPTIONS]

Where the ranks of moeferry groups meet. It serves any number of jobs, until SIGTERM or Ctrl-C.

  --listen HOST:PORT  The address (default: 127.0.0.1:29600). Port 0 takes a free one.
  --tls-cert FILE     A PEM certificate chain, to serve TLS. Ranks then need MOEFERRY_TLS_CA.
  --tls-key FILE      Its PEM private key.
  --memory MIB        The most that all jobs' keys may take (default: 1024).
  --version           Print the version.
  -h, --help          Print this.

Any address but loopback needs a token, which the master and the ranks read from MOEFERRY_TOKEN, or from the
file that MOEFERRY_TOKEN_FILE names.

Example:
  moeferry-master --listen 127.0.0.1:29600 &
  export MOEFERRY_STORE=grpc://127.0.0.1:29600 WORLD_SIZE=2
  RANK=0 python layer.py & RANK=1 python layer.py
)";

using Flags = std::map<std::string, std::string>;

size_t bytes_of(const std::string& mebibytes) {
  if (mebibytes.size() > 7 || mebibytes.find_first_not_of("0123456789") != mebibytes.npos ||
      std::stoul(mebibytes) == 0) {
    throw BadSetting("--memory is '" + mebibytes + "'; write a number of MiB, such as 1024");
  }
  return std::stoul(mebibytes) << 20;
}

ServerOptions options_from(Flags flags) {
  ServerOptions options{Address::parse(flags["--listen"], "--listen"), authorization_from_env(), "", "",
                        bytes_of(flags["--memory"])};
  // gRPC would bind each address of the name, and be content if only one of them were free.
  if (options.address.host == "localhost") options.address.host = "127.0.0.1";
  if (flags["--tls-cert"].empty() != flags["--tls-key"].empty()) {
    throw BadSetting("--tls-cert and --tls-key go together; give both");
  }
  if (!flags["--tls-cert"].empty()) {
    options.certificate = read_file(flags["--tls-cert"], "--tls-cert");
    options.key = read_file(flags["--tls-key"], "--tls-key");
  }
  if (options.address.is_loopback()) return options;
  if (options.authorization.empty()) {
    throw BadSetting(options.address.text() +
                     " is not a loopback address, so it needs a token; set MOEFERRY_TOKEN or "
                     "MOEFERRY_TOKEN_FILE here and on every rank (`openssl rand -hex 32` makes one)");
  }
  if (options.certificate.empty()) {
    std::cerr << "moeferry-master: warning: without --tls-cert the token crosses the network as plain text\n";
  }
  return options;
}

// Each rank has a connection, and the usual soft limit is 1,024 files.
void allow_many_files() {
  rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

void run(char** words) {
  Flags flags = {
      {"--listen", "127.0.0.1:29600"}, {"--tls-cert", ""}, {"--tls-key", ""}, {"--memory", "1024"}};
  while (*words) {
    const std::string word = *words++, name = word.substr(0, word.find('='));
    if (word == "--help" || word == "-h") return void(std::cout << kHelp);
    if (word == "--version") return void(std::cout << "moeferry-master " MOEFERRY_VERSION "\n");
    if (!flags.count(name)) throw BadSetting("there is no option '" + name + "'; see --help");
    flags[name] = name != word ? word.substr(name.size() + 1) : *words ? *words++ : "";
    if (flags[name].empty()) throw BadSetting(name + " needs a value; see --help");
  }
  const ServerOptions options = options_from(flags);
  allow_many_files();
  serve(options);
}

}  // namespace
}  // namespace moeferry::rpc

int main(int, char** argv) try {
  moeferry::rpc::run(argv + 1);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "moeferry-master: " << error.what() << "\n";
  return dynamic_cast<const moeferry::rpc::BadSetting*>(&error) ? 2 : 1;
}
