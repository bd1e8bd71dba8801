#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use List::Util qw(any shuffle);
use MasterHA::Decision::Death;
use Test::More;
use Test::Property qw(chance for_all pick);

# An answer with "local" before it comes from the manager's own machine.
sub witnesses (@answers) {
    my $number = 1;
    return witnesses =>
        [ map { { name => 'db' . ++$number, answer => s/local //r, is_independent => /local/ ? 0 : 1 } } @answers ];
}

my %SILENCE =
    ( quiet_for => 9, window => 9, port => 'silent', replicas => 3, replicas_reached => 3, witnesses('dead') );
my %CRASH = ( %SILENCE, quiet_for => 0, port => 'refused', process => 'crashed', has_fence => 1, witnesses('unknown') );
my %STALL = ( %SILENCE, port      => 'answers', write => 'stalled', has_fence => 1, witnesses('alive') );

sub verdict (%facts) {
    return MasterHA::Decision::Death->new(%facts)->verdict;
}

# Each case: name, the facts that differ, the state or kind of death, and the reason.
sub check ( $base, @cases ) {
    for my $case (@cases) {
        my ( $name, $changes, $expected, $reason ) = @$case;
        my $verdict = verdict( %$base, %$changes );
        is $verdict->{state} eq 'dead' ? $verdict->{kind} : $verdict->{state}, $expected, "$name: $expected";
        like $verdict->{reason}, $reason, '... and why' if $reason;
    }
    return;
}

subtest 'silence' => sub {
    check(
        \%SILENCE,
        [ 'for the whole window',     {}, 'silence', qr/answered nobody/ ],
        [ 'a port that refuses',      { port              => 'refused' }, 'silence' ],
        [ 'a hung process',           { process           => 'running' }, 'silence' ],
        [ 'a moment too early',       { quiet_for         => 8.99 },      'unsure', qr/window has not passed/ ],
        [ 'no knock has ended yet',   { port              => undef },     'unsure' ],
        [ 'it greets us',             { port              => 'answers' }, 'alive', qr/answers on its port/ ],
        [ 'a replica still receives', { receiving_replica => 'db3' },     'alive', qr/db3 still receives/ ],
        [ 'one witness against two',  { witnesses(qw(dead alive dead)) },       'alive', qr/it answers db3/ ],
        [ 'a local witness hears it', { witnesses( 'dead', 'local alive' ) },   'alive' ],
        [ 'no witness knows',         { witnesses(qw(unknown unknown)) },       'unsure', qr/no witness confirms/ ],
        [ 'only a local one agrees',  { witnesses( 'unknown', 'local dead' ) }, 'unsure' ],
        [ 'one witness is enough',    { witnesses(qw(unknown dead)) },          'silence' ],
        [ 'there can be no witness',  { witnesses('local unknown') },           'silence' ],
        [ 'two replicas of three',    { replicas_reached => 2 },                'silence' ],
        [ 'one of three',             { replicas_reached => 1 }, 'unsure', qr/only 1 of 3 .* cut off/ ],
        [ 'half is not most',         { replicas         => 4, replicas_reached => 2 }, 'unsure' ],
        [ 'no replica',               { replicas         => 0, replicas_reached => 0 }, 'unsure' ],
        [ 'an unanswered INSERT',     { write => 'pending' }, 'silence' ],
    );
};

subtest 'a crash' => sub {
    check(
        \%CRASH,
        [ 'proved, with a fence',       {}, 'crash', qr/without having closed its binlog/ ],
        [ 'no fence',                   { has_fence => 0 },                           'unsure' ],
        [ 'only a shutdown_script',     { has_fence => 0, has_shutdown_script => 1 }, 'unsure' ],
        [ 'a clean shutdown',           { process   => 'shut_down' },                 'unsure' ],
        [ 'the process is still there', { process   => 'running' },                   'unsure' ],
        [ 'its host does not say',      { process   => 'unknown' },                   'unsure' ],
        [ 'the port does not refuse',   { port      => 'silent' },                    'unsure' ],
        [ 'it has been restarted',      { port      => 'answers' },                   'alive' ],
        [ 'a witness is greeted',       { witnesses('alive') },                                'alive' ],
        [ 'no fence, after the window', { has_fence => 0, quiet_for => 9, witnesses('dead') }, 'silence' ],
    );
};

subtest 'a stalled write' => sub {
    check(
        \%STALL,
        [ 'behind a fence',           {}, 'stall', qr/write has stalled/ ],
        [ 'behind a shutdown_script', { has_fence         => 0, has_shutdown_script => 1 }, 'stall' ],
        [ 'with nothing to stop it',  { has_fence         => 0 },         'unsure', qr/nothing could stop/ ],
        [ 'too early',                { quiet_for         => 8 },         'unsure' ],
        [ 'on a lock',                { write             => 'blocked' }, 'alive',  qr/lock or for semi-sync/ ],
        [ 'not looked into',          { write             => 'pending' }, 'unsure', qr/cannot see why/ ],
        [ 'other writes go through',  { receiving_replica => 'db2' },     'alive' ],
        [ 'we reach few replicas',    { replicas_reached  => 1 },         'unsure' ],
    );
};

subtest 'secondary_check_script' => sub {
    for my $death ( [ silence => \%SILENCE ], [ crash => \%CRASH ], [ stall => \%STALL ] ) {
        my ( $kind, $facts ) = @$death;
        check(
            $facts,
            [ "$kind, and it consents", { secondary_check => 'consents' }, $kind ],
            [ "$kind, and it vetoes",   { secondary_check => 'vetoes' },   'alive',  qr/does not confirm/ ],
            [ "$kind, and it runs",     { secondary_check => 'running' },  'unsure', qr/not answered yet/ ],
        );
    }
    check( \%SILENCE,
        [ 'its consent overrules nobody', { secondary_check => 'consents', witnesses('alive') }, 'alive' ] );
};

sub random_facts () {
    my $replicas = int rand 5;
    return (
        window              => 9,
        quiet_for           => pick( 0,     8.9, 9, 60 ),
        port                => pick( undef, qw(answers refused silent) ),
        replicas            => $replicas,
        replicas_reached    => pick( $replicas, int rand $replicas + 1 ),
        receiving_replica   => chance(0.1) ? 'db2' : undef,
        process             => pick(qw(unknown running crashed shut_down)),
        has_fence           => chance(0.5),
        has_shutdown_script => chance(0.5),
        secondary_check     => pick(qw(none none none running consents vetoes)),
        write               => pick(qw(none none none pending blocked stalled)),
        witnesses( map { pick( q{}, q{}, 'local ' ) . pick(qw(alive dead dead unknown unknown)) } 1 .. $replicas ),
    );
}

my %kinds;
for_all 'dead needs evidence, and speed needs a fence', 10_000, sub () {
    my %fact    = random_facts();
    my $verdict = verdict(%fact);
    return 'there is no reason' if !$verdict->{reason};
    return undef                if $verdict->{state} ne 'dead';

    my ( $kind, @witnesses ) = ( $verdict->{kind}, @{ $fact{witnesses} } );
    $kinds{$kind}++;
    my @independent = grep { $_->{is_independent} } @witnesses;
    my $answers     = ( $fact{port} // q{} ) eq 'answers' || any { $_->{answer} eq 'alive' } @witnesses;
    return 'dead without a knock'             if !defined $fact{port};
    return 'dead while a replica receives'    if $fact{receiving_replica};
    return "dead without the script's assent" if $fact{secondary_check} =~ /running|vetoes/;
    return 'dead while it answers'            if $answers && !( $kind eq 'stall' && $fact{write} eq 'stalled' );
    return 'a stall that nothing can stop'    if $kind eq 'stall' && !$fact{has_fence} && !$fact{has_shutdown_script};
    return $fact{has_fence} && $fact{process} eq 'crashed' ? undef : 'an unproved crash' if $kind eq 'crash';
    return 'dead before the window has passed' if $fact{quiet_for} < $fact{window};
    my $is_gone = $fact{port} eq 'refused' && $fact{process} =~ /crashed|shut_down/;
    return 'dead while we may be cut off' if $fact{replicas_reached} <= $fact{replicas} / 2 && !$is_gone;
    return 'unknown was taken for dead'
        if $kind eq 'silence' && @independent && !any { $_->{answer} eq 'dead' } @independent;
    return undef;
};

is join( ' ', sort keys %kinds ), 'crash silence stall', 'and those draws met every kind of death';

for_all 'the order of witnesses changes nothing, and knowing less never makes it dead', 1500, sub () {
    my %fact  = random_facts();
    my $state = verdict(%fact)->{state};
    return 'the order matters' if verdict( %fact, witnesses => [ shuffle @{ $fact{witnesses} } ] )->{state} ne $state;
    return undef               if $state eq 'dead';

    my @unsure = map { +{ %$_, answer => $_->{answer} =~ s/dead/unknown/r } } @{ $fact{witnesses} };
    for my $less ( [ witnesses => \@unsure ], [ process => 'unknown' ], [ replicas_reached => 0 ], [ port => undef ] ) {
        return "dead with less known of $less->[0]" if verdict( %fact, @$less )->{state} eq 'dead';
    }
    return undef;
};

done_testing;
