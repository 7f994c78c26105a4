# Model-written sentences, by the author of the vocabulary, once that was final. Do not tune on them.
night: [a suburban street at night, night-time on the ring road, driving through the night, a dark highway,
  the city after nightfall, a road lit by the moon, headlights in the darkness, late at night, a sleeping town at 4 am,
  an inky black country lane, the night shift's drive home, lamplit streets, a road with no light at all]
dusk: [dusk in the city, a twilight drive, the road at sunset, the evening rush hour, just after the sun sets,
  the light is failing, before sunrise, the day is drawing to a close, afterglow in the sky, pre-dawn light, a dim evening]
fog: [fog on the motorway, a misty morning, driving through haze, the bridge is shrouded in fog, foggy weather,
  a ground mist, sea fret rolling in, everything beyond fifty metres is invisible, smog over the ring road,
  a fog-covered junction, a milky white atmosphere]
rain: [a rainy afternoon, it is raining, wet roads, driving in a rainstorm, showers on the highway, raindrops on the camera,
  water splashing from passing cars, a cloudburst, a tropical storm, sheets of water coming down, a drizzly day]
snow: [snow on the motorway, a snowy village, driving in winter, falling snow, a snowbound town, icy roads with snow banks,
  a blizzard on the pass, Lapland in December, the street has turned white, sleet, tyre tracks in the snow]
sandstorm: [a sandstorm on the desert road, dust storm conditions, swirling dust, sand in the air, a brown-out,
  a dust cloud engulfs the car, the sky is orange with dust, a Gobi desert windstorm, dusty weather, driving through blowing sand]
fire: [driving through a wildfire, fire on both sides of the road, a burning building, a wall of flames, a raging bushfire,
  the forest is on fire, an arson attack, a blaze beside the motorway, a fiery landscape, scorching flames and sparks]
glare: [glare, driving towards the setting sun's glare, the sun is blinding, a bright sun directly ahead, flare from the sun,
  a sun-dazzled camera, strong backlighting, the sun washes out the image, sunlight glaring off the road, looking into the sun]
dirty-lens: [a lens covered in mud, dirty camera, a mud-splattered windshield, grease on the lens, a stained windscreen,
  dried dirt obscures the camera, the glass has not been cleaned, a contaminated lens, fingerprints on the lens, splotches on the camera]
night + fog: [night fog, thick darkness and mist, a foggy highway at midnight, headlights in the fog]
night + rain: [rain at night, a wet night in the city, a nighttime thunderstorm]
night + snow: [a snowstorm at night, snowy streets after dark]
dusk + fog: [a foggy sunset, mist at twilight]
dusk + rain: [drizzle at dusk]
rain + snow: [rain and snow]
night + fire: [flames in the night]
rain + dirty-lens: [a dirty windscreen in the rain]
dusk + sandstorm: [a dust storm at sunset]
light fog: [light mist, a bit foggy, thin haze, "fog, but only a little", a wisp of fog]
heavy fog: [very dense fog, thick mist, severe fog, really heavy fog on the motorway, fog with almost no visibility]
light rain: [light drizzle, soft rain, raining lightly]
heavy rain: [a heavy downpour, pouring rain, a violent rainstorm]
light snow: [light snowfall, a few snowflakes]
heavy snow: [heavy snow, snowing heavily]
light sandstorm: [a mild dust storm]
night + heavy rain: [heavy rain at night]
refused: [horses on the road, a toll booth, a roundabout, a motorcycle race, a fire hydrant, dinosaurs, a watercolour,
  a perfectly clear day, a tractor ahead, palm trees, a ferry crossing, an avalanche of paperwork, a street market,
  driving in India, a flat tyre, an airport runway, skateboarders, a collapsed bridge, happy birthday, a narrow alley,
  a swimming pool, tall grass]
