// The stand-in's "machine code" is this line, then a line for each option of the compiler.
#pragma once

constexpr char IMAGE_START[] = "stand-in image\n";
