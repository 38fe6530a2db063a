// The commands that only the int16 backend has.

#include <algorithm>

#include "commands.h"
#include "figures.h"
#include "files.h"
#include "frames.h"
#include "material.h"
#include "messages.h"
#include "report_files.h"
#include "table.h"

namespace lamina::cli {
namespace {

Options integer_options(const Request& request, std::string_view command) {
  Options options = options_of(request);
  if (options.backend != Options().backend && options.backend != "int16") {
    refuse("{} is for the int16 backend, not {}", command, options.backend);
  }
  options.backend = "int16";
  return options;
}

/// Gives how many frames it had.
std::int64_t feed_recording(const Session& session, const Options& options,
                            const Request& request) {
  const Material material = material_for(session, options, request, Missing::refused);
  Stream stream = session.stream(feeds_of(material.initial));
  const std::vector<Named<Tensor>> frames =
      cut_into_frames(stream, material.frames, request.frame, options.context);
  for (const Named<Tensor>& frame : frames) {
    stream.run(feeds_of(frame));
  }
  return std::ssize(frames);
}

}  // namespace

void calibrate(const Request& request) {
  check_written_file(request, "-o", *request.output);
  Options options = integer_options(request, "calibrate");
  options.calibrate = true;
  const Session session(request.model, options);
  const std::vector<std::vector<std::string>> recordings =
      group_files(request.inputs.files, session.stream().inputs(), session.inputs());
  std::int64_t frames = 0;
  for (const std::vector<std::string>& files : recordings) {
    Request one = request;
    one.inputs.files = files;
    try {
      frames += feed_recording(session, options, one);
    } catch (const InvalidInput& error) {
      if (recordings.size() == 1) {
        throw;
      }
      refuse("{}: {}", join(files, " "), error.what());
    }
  }
  const Scales scales = session.scales();
  StagedFile(*request.output, scales.to_json()).commit();
  Json inputs = Json::object();
  Table table{
      {"file", *request.output},
      {"data", counted(frames, "frame") + " in " + counted(recordings.size(), "recording")}};
  for (const auto& [name, scale] : scales.inputs) {
    inputs[name] = scale;
    table.push_back(
        {name, fmt::format("scale {}, which holds magnitudes up to {:.6g}", scale, 32767 / scale)});
  }
  if (request.style == Style::json) {
    print_json({{"schema", kSchema},
                {"file", *request.output},
                {"recordings", recordings.size()},
                {"frames", frames},
                {"inputs", inputs}});
  } else {
    print_table("<~", table);
  }
}

void export_c(const Request& request) {
  check_writable_folder(*request.output);
  Options options = integer_options(request, "export-c");
  options.raw = true;
  options.fallback = false;
  const Session session(request.model, options);
  const CSource files =
      session.export_c(request.prefix, given_shapes(request.inputs, session.stream().inputs()));

  const std::filesystem::path folder(*request.output);
  const std::array paths{folder / (request.prefix + ".h"), folder / (request.prefix + ".c")};
  std::filesystem::create_directories(folder);
  for (const std::filesystem::path& path : paths) {
    check_written_file(request, "-o", path);
  }
  StagedFile header(paths[0], files.header);
  StagedFile source(paths[1], files.source);
  header.commit();
  source.commit();
  if (request.style == Style::json) {
    print_json({{"schema", kSchema},
                {"header", paths[0].string()},
                {"source", paths[1].string()},
                {"ram_bytes", files.ram_bytes},
                {"flash_bytes", files.flash_bytes}});
  } else {
    print_table("<~", {{"header", paths[0]},
                       {"source", paths[1]},
                       {"RAM", fmt::format("{} bytes for each stream", files.ram_bytes)},
                       {"flash",
                        fmt::format("{} bytes of constants, beside the code", files.flash_bytes)}});
  }
}

}  // namespace lamina::cli
