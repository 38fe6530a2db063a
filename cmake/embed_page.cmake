# Makes one C++ constant of the report page: cmake -DPAGE=page.html -DOUTPUT=file.cpp -P THIS_FILE
#
# Each style sheet and script that the page names is put in its place, and its hash into the
# Content-Security-Policy, so that a browser applies and runs these and nothing else.
cmake_minimum_required(VERSION 3.25)

# SHA-256 in base64, of which CMake has only the first.
function(hash_for_policy text result)
  set(alphabet ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/)
  string(SHA256 hex "${text}")
  set(digits "")
  foreach(start RANGE 0 63 3)
    string(SUBSTRING "${hex}00" ${start} 3 twelve_bits)
    foreach(shift 6 0)
      math(EXPR index "(0x${twelve_bits} >> ${shift}) & 63")
      string(SUBSTRING ${alphabet} ${index} 1 digit)
      string(APPEND digits ${digit})
    endforeach()
  endforeach()
  string(SUBSTRING ${digits} 0 43 digits)
  set(${result} "'sha256-${digits}='" PARENT_SCOPE)
endfunction()

# Replaces each tag that matches `pattern`, whose group is a file's name, by an `element`.
function(inline_files element pattern)
  cmake_path(GET PAGE PARENT_PATH folder)
  string(REGEX MATCHALL "${pattern}" tags "${page}")
  set(hashes "")
  foreach(tag IN LISTS tags)
    string(REGEX REPLACE "${pattern}" "\\1" name "${tag}")
    file(READ "${folder}/${name}" text)
    if(text MATCHES "</${element}|<!--")
      message(FATAL_ERROR "${name} cannot go inside <${element}>: it has ${CMAKE_MATCH_0}")
    endif()
    # A browser hashes the text after it has made all line ends alike.
    string(REPLACE "\r" "" text "\n${text}")
    hash_for_policy("${text}" hash)
    list(APPEND hashes "${hash}")
    string(REPLACE "${tag}" "<${element}>${text}</${element}>" page "${page}")
  endforeach()
  list(JOIN hashes " " hashes)
  string(REPLACE "@${element}_hashes@" "${hashes}" page "${page}")
  set(page "${page}" PARENT_SCOPE)
endfunction()

file(READ "${PAGE}" page)
inline_files(style "<link rel=\"stylesheet\" href=\"([a-z_/]+\\.css)\" />")
inline_files(script "<script src=\"([a-z_/]+\\.js)\"></script>")
file(WRITE "${OUTPUT}" "// Made by embed_page.cmake.
#include \"inspect/page_template.h\"

const std::string_view lamina::kPageTemplate = R\"lamina_page(${page})lamina_page\";
")
