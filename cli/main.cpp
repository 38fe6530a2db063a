// The `lamina` command: its flags and its exit statuses.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <csignal>
#include <limits>

#include "commands.h"
#include "messages.h"
#include "text.h"

namespace lamina::cli {
namespace {

constexpr int kDone = 0;
constexpr int kDiffers = 1;
constexpr int kBadRequest = 2;
constexpr int kUnsupported = 3;

/// The flags listed under one heading of a command's help.
class Flags {
 public:
  Flags(CLI::App& command, std::string heading) : command_(command), heading_(std::move(heading)) {}

  /// A flag with one value, which `take` receives.
  CLI::Option* value(const std::string& name, const std::string& form, const std::string& help,
                     const std::function<void(const std::string&)>& take) {
    return command_.add_option_function(name, take, help)->type_name(form)->group(heading_);
  }

  CLI::Option* text(const std::string& name, const std::string& form, const std::string& help,
                    std::string& target) {
    return value(name, form, help, [&target](const std::string& text) { target = text; });
  }

  /// A whole number, always read as decimal.
  template <class T>
  CLI::Option* count(const std::string& name, const std::string& help, int least, T& target) {
    return value(name, "N", help, [name, least, &target](const std::string& text) {
      constexpr int kMost = std::numeric_limits<int>::max();
      const Shape numbers = parse_sizes(text).value_or(Shape());
      if (numbers.size() != 1 || numbers[0] < least || numbers[0] > kMost) {
        refuse("{} takes a whole number from {} to {}, not \"{}\"", name, least, kMost, text);
      }
      target = static_cast<int>(numbers[0]);
    });
  }

  /// One of a few words; `take` receives the word.
  void choice(const std::string& name, const std::vector<std::string>& words,
              const std::string& help, const std::function<void(const std::string&)>& take) {
    value(name, join(words, "|"), help, [=](const std::string& text) {
      const std::string word = lower_case(text) == "gray" ? "grey" : lower_case(text);
      if (std::ranges::count(words, word) == 0) {
        refuse("{} takes {}, not \"{}\"", name, join(words, " or "), text);
      }
      take(word);
    });
  }

  /// It may be repeated, or given several values.
  void list(const std::string& name, const std::string& form, const std::string& help,
            std::vector<std::string>& target) {
    command_.add_option(name, target, help)->type_name(form)->group(heading_);
  }

  void toggle(const std::string& name, const std::string& help, const std::function<void()>& take) {
    command_.add_flag_callback(name, take, help)->group(heading_);
  }

  /// Collects the names of those flags, of all so far under this heading, that the user gives.
  void record_in(std::vector<std::string>& names) {
    for (CLI::Option* flag : command_.get_options()) {
      if (flag->get_group() == heading_) {
        flag->each([flag, &names](const std::string&) { names.push_back(flag->get_name()); });
      }
    }
  }

 private:
  CLI::App& command_;
  std::string heading_;
};

Shape picture_size(std::string_view flag, const std::string& text) {
  Shape sizes = parse_sizes(text).value_or(Shape());
  if (sizes.empty() || sizes.size() > 2 || std::ranges::min(sizes) < 1) {
    refuse("{} takes a size such as 224 or 480x640, not \"{}\"", flag, text);
  }
  return sizes;
}

std::vector<double> channel_values(std::string_view flag, const std::string& text) {
  std::vector<double> values = parse_numbers(text).value_or(std::vector<double>());
  if (values.size() != 1 && values.size() != 3) {
    refuse("{} takes one number or three, such as 0.5 or 0.4,0.5,0.6, not \"{}\"", flag, text);
  }
  if (flag == "--std" && std::ranges::min(values) <= 0) {
    refuse("--std must be above zero, not \"{}\"", text);
  }
  return values;
}

std::uint64_t seed_of(const std::string& text) {
  std::uint64_t seed = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, seed);
  if (parsed.ec != std::errc() || parsed.ptr != end) {
    refuse("--seed takes a whole number from 0 to {}, not \"{}\"",
           std::numeric_limits<std::uint64_t>::max(), text);
  }
  return seed;
}

/// The sign is required, since 0.1 could mean a tenth or a thousandth.
double fraction_of(std::string_view flag, std::string_view text) {
  const auto numbers =
      text.ends_with('%') ? parse_numbers(text.substr(0, text.size() - 1)) : std::nullopt;
  if (!numbers || numbers->size() != 1 || numbers->front() < 0) {
    refuse("{} takes a percentage such as 10%, not \"{}\"", flag, text);
  }
  return numbers->front() / 100;
}

void add_session_flags(CLI::App& command, Request& request) {
  Options& options = request.session;
  Flags flags(command, "Session");
  flags.text("--backend", "NAME",
             "cpu (the default), cuda, gles, opencl, vulkan, int16 or reference", options.backend);
  flags.count("--device", "Which of the backend's devices (0)", 0, options.device);
  flags.text("--precision", "NAME",
             "f32 (the default), bf16 on the CPU, f16 on a GPU, or tf32 on CUDA",
             options.precision);
  flags.count("--threads", "The most to use (LAMINA_THREADS, else all cores)", 1, options.threads);
  flags.toggle("--no-fuse", "Make one step of each node", [&] { options.fuse = false; });
  flags.toggle("--no-fallback", "Fail on a node that the backend lacks",
               [&] { options.fallback = false; });
  flags.list("--outputs", "NAME", "Compute these tensors, intermediate ones too", options.outputs);
  flags.list("--set", "NAME=VALUE", "Fix an input to numbers or to a .npy file",
             request.settings.constants);
  flags.list("--image", "NAME=FORMAT,...",
             "Pass an input or output as grey, rgb, bgr, rgba or bgra pixels;\n"
             "then ,mean=M ,scale=S ,flip ,noise-std=S ,noise-size=N",
             request.settings.images);
  flags.list("--state", "OUT=IN", "Carry an output to an input, from frame to frame",
             request.settings.state);
  flags.list("--context", "NAME=N", "Put an input's last N samples before each frame",
             request.settings.context);
  flags.list("--scales", "FILE|NAME=S", "For int16: what calibrate wrote, or each input's scale",
             request.settings.scales);
  flags.toggle("--raw", "For int16: take and give the integers themselves",
               [&] { options.raw = true; });
  flags.value("--seed", "N", "For made-up inputs (0), and random operators (else drawn anew)",
              [&](const std::string& text) { options.seed = request.inputs.seed = seed_of(text); });
  flags.value("--cache-dir", "DIR", "Keep compiled GPU kernels here; \"\" for nowhere",
              [&](const std::string& path) { options.cache_dir = path; });
  flags.toggle("--tune", "Time a GPU's tile sizes, and remember the fastest",
               [&] { options.tune = true; });
  flags.toggle("--map-weights", "Read aligned weights from their files, and copy none",
               [&] { options.map_weights = true; });
  flags.list("--limits", "NAME=N", "tensor_bytes, memory_bytes, nodes or loop_trips",
             request.settings.limits);
}

void add_sound_flags(CLI::App& command, SoundOptions& options) {
  Flags flags(command, "Sound");
  flags.count("--rate", "The model's sample rate, which WAV files are converted to", 1,
              options.rate);
  flags.toggle("--mono", "Mix a WAV file's channels into one", [&] { options.mono = true; });
}

void add_picture_flags(CLI::App& command, PictureOptions& options) {
  using Text = const std::string&;
  Flags flags(command, "Pictures");
  flags.value("--resize", "N|HxW", "Scale the shorter side to N, or stretch to a size",
              [&](Text text) { options.resize = picture_size("--resize", text); });
  flags.choice("--filter", {"bilinear", "bicubic"}, "For --resize (bilinear)", [&](Text word) {
    options.filter = word == "bicubic" ? Filter::bicubic : Filter::bilinear;
  });
  flags.value("--crop", "N|HxW", "Then keep the centre",
              [&](Text text) { options.crop = picture_size("--crop", text); });
  flags.choice("--channels", {"rgb", "bgr", "grey"}, "The model's channels", [&](Text word) {
    options.channels = word == "rgb"   ? Channels::rgb
                       : word == "bgr" ? Channels::bgr
                                       : Channels::grey;
  });
  flags.choice("--range", {"1", "255"}, "White in the model's floats, in and out (1)",
               [&](Text word) { options.range = std::stoi(word); });
  flags.value("--mean", "M|M,M,M", "Subtract this, on the scale of --range",
              [&](Text text) { options.mean = channel_values("--mean", text); });
  flags.value("--std", "S|S,S,S", "Then divide by this",
              [&](Text text) { options.deviation = channel_values("--std", text); });
  flags.record_in(options.flags);
}

void add_input_flags(CLI::App& command, Request& request) {
  Flags flags(command, "Inputs");
  flags.list("-i,--input", "[NAME=]FILE",
             "A .npy, .pb, PNG, JPEG or WAV file; for run, also a folder or a pattern",
             request.inputs.files);
  flags.list("--shape", "[NAME=]1x3x224x224", "An input's shape", request.inputs.shapes);
  add_sound_flags(command, request.inputs.sound);
  add_picture_flags(command, request.picture);
}

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& help,
                      Request& request, void (*action)(const Request&)) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.callback([&request, action] { action(request); });
  Flags(command, "Options").toggle("--json", "Print JSON", [&] { request.style = Style::json; });
  return command;
}

void add_model(CLI::App& command, Request& request) {
  command.add_option("MODEL", request.model, "An ONNX file")->type_name("")->required();
  add_session_flags(command, request);
}

void add_run(CLI::App& app, Request& request) {
  CLI::App& command = add_command(app, "run", "Run a model on files", request, run);
  Flags flags(command, "Options");
  flags.value("-o,--output", "PATH",
              "A .npy, .png, .jpg or .wav file, or a folder for NAME.npy files;\n"
              "for many inputs, a folder or a pattern such as 'out/*.png'",
              [&](const std::string& path) { request.output = path; });
  CLI::Option* labels = flags.value("--labels", "FILE", "Print the top classes, named in this file",
                                    [&](const std::string& path) { request.labels = path; });
  flags.count("--top", "How many classes (5)", 1, request.top)->needs(labels);
  flags.count("--frame", "Feed a stream N samples at a time, and join its outputs", 1,
              request.frame);
  flags.count("--batch", fmt::format("How many of many inputs run at once ({})", request.batch), 1,
              request.batch);
  Flags(command, "Sound")
      .count("--output-rate", "Of the WAV file that -o writes (the input's)", 1,
             request.inputs.sound.output_rate);
  add_input_flags(command, request);
  add_model(command, request);
}

void add_page_flag(CLI::App& command, Request& request) {
  Flags(command, "Options")
      .value("--html", "FILE", "Also write the report as a page for a browser",
             [&](const std::string& path) { request.html = path; });
}

void add_bench(CLI::App& app, Request& request) {
  CLI::App& command = add_command(app, "bench", "Time a model", request, bench);
  Flags flags(command, "Options");
  flags.count("--warmup", fmt::format("Runs that are not timed ({})", request.profile.warmup), 0,
              request.profile.warmup);
  flags.count("--runs", fmt::format("Runs that are timed ({})", request.profile.runs), 1,
              request.profile.runs);
  flags.toggle("--steps", "Show the time of each step", [&] { request.steps = true; });
  flags.toggle("--texture", "On gles, pass each --image of four bytes as a texture",
               [&] { request.profile.texture = true; });
  flags.value("--trace", "FILE", "Write a few runs as JSON that Perfetto opens",
              [&](const std::string& path) {
                request.trace = path;
                request.profile.trace = true;
              });
  CLI::Option* baseline =
      flags.value("--baseline", "FILE", "Fail if slower or less fused than this earlier --json",
                  [&](const std::string& path) { request.baseline = path; });
  flags
      .value("--max-slowdown", "N%", "By how much p50 may exceed the baseline's (10%)",
             [&](const std::string& text) {
               request.max_slowdown = fraction_of("--max-slowdown", text);
             })
      ->needs(baseline);
  add_page_flag(command, request);
  add_input_flags(command, request);
  add_model(command, request);
}

void add_explain(CLI::App& app, Request& request) {
  CLI::App& command = add_command(app, "explain", "List the steps of a run", request, explain);
  Flags(command, "Options")
      .value("--baseline", "FILE", "Fail if less fused than this earlier --json",
             [&](const std::string& path) { request.baseline = path; });
  Flags(command, "Options")
      .toggle("--weights", "For int16: put the integer weights in the JSON",
              [&] { request.explain.weights = true; });
  add_page_flag(command, request);
  add_input_flags(command, request);
  add_model(command, request);
}

void add_verify(CLI::App& app, Request& request) {
  CLI::App& command =
      add_command(app, "verify", "Check each step against the file's own nodes", request, verify);
  Flags flags(command, "Options");
  flags.list("--expect", "[NAME=]FILE", "What an output should be, as .npy or .pb",
             request.expected);
  flags.value("--tolerance", "E", "The relative L2 error that floats may have (1e-4)",
              [&](const std::string& text) {
                const auto numbers = parse_numbers(text).value_or(std::vector<double>());
                if (numbers.size() != 1 || numbers[0] < 0) {
                  refuse("--tolerance takes a number such as 1e-3, not \"{}\"", text);
                }
                request.tolerance = numbers[0];
              });
  flags.value("--reduce", "FILE", "Write the first step at fault and its inputs as ONNX",
              [&](const std::string& path) { request.reduce = path; });
  add_page_flag(command, request);
  add_input_flags(command, request);
  add_model(command, request);
}

void add_calibrate(CLI::App& app, Request& request) {
  CLI::App& command =
      add_command(app, "calibrate", "Find the int16 scales from sample data", request, calibrate);
  Flags flags(command, "Options");
  flags
      .value("-o,--output", "FILE", "The scales.json to write",
             [&](const std::string& path) { request.output = path; })
      ->required();
  flags.count("--frame", "Feed each recording N samples at a time", 1, request.frame);
  add_input_flags(command, request);
  add_model(command, request);
}

void add_export(CLI::App& app, Request& request) {
  CLI::App& command =
      add_command(app, "export-c", "Write a model as C in integers", request, export_c);
  Flags flags(command, "Options");
  flags
      .value("-o,--output", "DIR", "The folder for PREFIX.c and PREFIX.h",
             [&](const std::string& path) { request.output = path; })
      ->required();
  flags.text("--name", "PREFIX", "What its names start with", request.prefix)->required();
  flags.list("--shape", "[NAME=]1x512", "An input's shape in one frame", request.inputs.shapes);
  add_model(command, request);
}

int execute(int count, char** arguments) {
  Request request;
  CLI::App app("Lamina runs ONNX models.", "lamina");
  app.set_version_flag("--version", fmt::format("lamina {}", version()), "Print the version");
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(36);
  add_run(app, request);
  add_model(add_command(app, "info", "Describe a model", request, info), request);
  add_explain(app, request);
  add_verify(app, request);
  add_bench(app, request);
  add_calibrate(app, request);
  add_export(app, request);
  add_command(app, "devices", "List what models can run on", request,
              [](const Request& parsed) { report_devices(devices(), parsed.style); });
  std::optional<std::string> difference;
  try {
    app.parse(count, arguments);
  } catch (const Difference& found) {
    difference = found.what();
  } catch (const CLI::Success& success) {
    return app.exit(success);
  } catch (const CLI::RequiredError& error) {
    refuse("{}{}", error.what(),
           std::string_view(error.what()).starts_with("MODEL")
               ? "; put it first, since flags such as -i and --set take all that follows"
               : " (see --help)");
  } catch (const CLI::ParseError& error) {
    refuse("{} (see --help)", error.what());
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return kBadRequest;
  }
  if (std::fflush(stdout) != 0) {
    refuse("cannot write the result: {}", std::generic_category().message(errno));
  }
  if (difference) {
    remark("{}", *difference);
  }
  return difference ? kDiffers : kDone;
}

int fail(int status, const char* message) {
  remark("error: {}", message);
  return status;
}

}  // namespace
}  // namespace lamina::cli

int main(int count, char** arguments) {
  using namespace lamina::cli;
  // A write beyond the limit on a file's size then fails like any other, and is cleaned up.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return execute(count, arguments);
  } catch (const lamina::Unsupported& error) {
    return fail(kUnsupported, error.what());
  } catch (const lamina::DeviceError& error) {
    return fail(kUnsupported, error.what());
  } catch (const std::bad_alloc&) {
    return fail(kUnsupported, "out of memory");
  } catch (const std::exception& error) {
    return fail(kBadRequest, error.what());
  }
}
