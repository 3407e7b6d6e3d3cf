//! What two revisions are compared on, besides the owner's texts.

/// A name, the start that the model is asked to continue, and how it goes on.
pub(super) const PASSAGES: [(&str, &str, &str); 4] = [
    (
        "prose",
        "The mill stood where the river narrowed, and",
        " for three hundred years its wheel had turned whenever the water was high enough. In dry \
         summers the miller closed the sluice at night, so that the pond could fill by morning.",
    ),
    (
        "facts",
        "Water boils at a lower temperature on a mountain because",
        " the air pressure is lower there. At sea level it boils at 100 degrees Celsius, or 212 \
         degrees Fahrenheit. This is why pasta takes longer to cook at high altitude.",
    ),
    (
        "code",
        "def mean(values):\n    \"\"\"Return the average of a list.\"\"\"\n",
        "    if not values:\n        raise ValueError(\"the list is empty\")\n    total = 0\n    \
         for value in values:\n        total += value\n    return total / len(values)\n",
    ),
    (
        "data",
        "{\"name\": \"Rhine\", \"length_km\":",
        " 1233, \"countries\": [\"Switzerland\", \"Germany\", \"France\"], \"mouth\": \"North Sea\"}",
    ),
];

/// A name, a question and an answer.
pub(super) const CHATS: [(&str, &str, &str); 3] = [
    (
        "chat about a fact",
        "What is the capital of Japan?",
        "The capital of Japan is Tokyo. It lies on the island of Honshu.",
    ),
    (
        "chat about a sum",
        "What is 12 times 12?",
        "12 times 12 is 144, since 12 times 10 is 120 and 12 times 2 is 24.",
    ),
    (
        "chat in French",
        "Translate into French: The bridge is closed today.",
        "Le pont est fermé aujourd'hui.",
    ),
];

pub(super) const SENTENCES: [&str; 8] = [
    "The river floods every spring.",
    "How do I reset my password?",
    "She plays the violin in a small orchestra.",
    "SELECT name FROM users WHERE age > 30;",
    "Interest rates rose for the third month in a row.",
    "Der Zug nach Berlin hat zehn Minuten Verspätung.",
    "a recipe for lentil soup with lemon and cumin",
    "The parcel arrived late, and the box was damaged.",
];

/// A query, and documents that lie far apart in how well they answer it.
pub(super) const SEARCHES: [(&str, [&str; 3]); 2] = [
    (
        "How long is the Nile?",
        [
            "The Nile is about 6,650 kilometres long.",
            "The Nile flows through Egypt and Sudan.",
            "Bread is made from flour and water.",
        ],
    ),
    (
        "Why do leaves turn red in autumn?",
        [
            "The train leaves at noon.",
            "Leaves turn red in autumn as chlorophyll breaks down and red pigments form.",
            "Maple trees lose their leaves in autumn.",
        ],
    ),
];

/// Two tokenizers that spell this alike, and are as large, count as one.
pub(super) const SPELLING: &str =
    "Penstock's 12,345 naïve 水車 🌊\n\tfn main() { x_y += 1.5e3; }  Ende.";
