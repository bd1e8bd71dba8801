use v5.26;
use warnings;
use experimental 'signatures';

# The status page in real Chromium. SCREENSHOTS=DIR keeps a picture of each case; one.png is docs/status-page.png.

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(lib node/lib t/lib);
use Test::Chromium;
use Test::Cluster::Util qw(find_program);
use Test::Files         qw(write_file);
use Test::Http          qw(move_facts server_row start_http write_move write_view);
use Test::More;

my $program = $ENV{CHROMIUM} // find_program('chromium') // plan skip_all => 'install chromium, or name it in CHROMIUM';

my $MARKUP = q{<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>};
my $LONG   = 'orders-replica-03.mysql.eu-central-1.internal.example.com';

write_view(
    'shop',
    servers => [
        server_row(1),             server_row(2),
        server_row( 3, lag => 2 ), server_row( 4, source => 3, lag => 3604, delay => 3600 )
    ],
);
write_move( shop => failover => move_facts() );

write_view(
    'orders',
    servers => [
        server_row( 1, version      => '10.11.6-MariaDB-0+deb12u1-log' ),
        server_row( 2, role         => 'retired', state => 'dead', version => undef, error => 'Connection refused' ),
        server_row( 3, hostname     => $LONG,     lag   => 412 ),
        server_row( 4, is_receiving => 0,         lag   => undef ),
    ],
    obstacles => [ { code => 'flap_guard', text => 'The last failover was 12 minutes ago.' } ],
    warnings  => [ { code => 'markup',     text => $MARKUP } ],
    alarms    => [ { at   => time,         text => 'db2 came back writable, and was made read-only.' } ],
);
write_move( orders => failover => move_facts() ) for 1 .. 2;
write_move(
    orders => switchover => move_facts( exit_code => 1, error => 'A transaction did not end in time' ),
    commit => undef,
    reason => undef
);
write_move(
    orders => failover => move_facts(
        exit_code => 10,
        is_fenced => 0,
        loss      => { verdict => 'unknown', reason => 'its host cannot be reached over SSH' },
        replicas  => [ { label => 'db4(192.0.2.4:3306)', error => 'its applier has stopped' } ],
    )
);
write_view(
    billing   => paused => { by => 'operator', since => time },
    obstacles => [ { code => 'paused', text => 'Paused for a kernel upgrade.' } ]
);
utime 1, 1, write_view('wiki')->path;

my $http    = start_http( [qw(shop orders billing wiki archive)] );
my $root    = 'http://' . $http->listen;
my $browser = Test::Chromium->new( program => $program );

my $MISFITS = <<'JS';
[...document.querySelectorAll('svg')].flatMap(svg => {
    const boxes = [...svg.querySelectorAll('.server')], place = node => node.getBoundingClientRect();
    const within = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
    const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return boxes.filter(box => {
        const frame = place(box.querySelector('rect'));
        return !within(frame, place(svg))
            || [...box.querySelectorAll('text')].some(text => text.textContent && !within(place(text), frame))
            || boxes.some(other => other != box && overlap(place(other), frame));
    }).map(box => box.querySelector('.name').textContent);
})
JS

for my $case (
    [ one   => '/clusters/shop',   4 ],
    [ many  => '/',                14 ],
    [ dark  => '/clusters/orders', 4,  scheme => 'dark' ],
    [ phone => '/',                14, width  => 390 ],
    )
{
    my ( $name, $path, $servers, %how ) = @$case;
    subtest $name => sub {
        $browser->visit( "$root$path", %how );
        is $browser->evaluate('document.querySelectorAll(".server").length'), $servers, 'every server is drawn';
        is_deeply $browser->evaluate($MISFITS), [], 'each in a box of its own, which its words fit';
        ok $browser->evaluate('document.documentElement.scrollWidth <= innerWidth'), 'the page fits the window';
        is $browser->evaluate('getComputedStyle(document.querySelector(".timeline")).display'), 'flex',
            'the style applies';

        my @events = @{ $browser->events };
        is_deeply [
            grep { !/\Adata:/ }
            map { $_->{params}{request}{url} } grep { $_->{method} eq 'Network.requestWillBeSent' } @events
            ],
            ["$root$path"], 'nothing else is fetched';
        is_deeply [ map { $_->{params}{entry}{text} } grep { $_->{method} eq 'Log.entryAdded' } @events ], [],
            'the console is quiet';
        write_file( "$ENV{SCREENSHOTS}/$name.png", $browser->screenshot ) if $ENV{SCREENSHOTS};
    };
}

$browser->visit("$root/");
like $browser->evaluate('document.body.innerText'), qr/\Q$MARKUP\E/, 'markup in a text is shown as text';
is $browser->evaluate('document.title'), '(4) MasterHA', 'and does not run';

$browser->loading( sub () { $browser->evaluate('document.querySelector("a[href^=clusters]").click()') } );
is $browser->evaluate('document.querySelectorAll("article").length'), 4, 'a link leads to the rest of the history';

$browser->loading( sub () { write_view('orders') } );
is $browser->evaluate('document.querySelector("h2 .badge").innerText'), 'Ready to fail over',
    'the page reloads by itself';

undef $browser;
done_testing;
