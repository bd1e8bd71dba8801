#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

# The small bounds of xt/model; and proof that it can fail, by rules that are broken on purpose.

use FindBin;
use lib map { "$FindBin::Bin/$_" } qw(../lib ../../lib ../../node/lib);
use Test::Model qw(search);

use List::Util qw(min);
use Symbol     qw(qualify_to_ref);
use Test::More;

for my $case (
    ( map { +{ servers => $_, faults => 1 } } 2, 5 ),
    { servers => 4, faults => 1, ignore_fail => 1 },
    { servers => 3, faults => 2, kinds       => [qw(partition master)] },
    )
{
    my $breaches = search(%$case)->{breaches};
    is join( q{}, map { "$_\n$breaches->{$_}" } keys %$breaches ), q{},
        "$case->{servers} servers, $case->{faults} fault(s)";
}

# Each of %$functions gets the real one before its arguments.
sub is_caught ( $name, $functions, %case ) {
    my %real    = map { $_ => *{ qualify_to_ref("MasterHA::$_") }{CODE} // die "There is no $_" } keys %$functions;
    my $install = sub ( $function, $code ) {
        no warnings 'redefine';    ## no critic (ProhibitNoWarnings)
        *{ qualify_to_ref("MasterHA::$function") } = $code;
    };
    for my $function ( keys %real ) {
        $install->( $function, sub (@arguments) { $functions->{$function}->( $real{$function}, @arguments ) } );
    }
    my ( $breach, $trace ) = %{ search( servers => 2, %case )->{breaches} };
    $install->( $_, $real{$_} ) for keys %real;
    ok $breach, "$name: $case{wanted}";
    return note $trace // q{};
}

sub is_caught_only_if_broken ( $name, $functions, %case ) {
    is_caught( $name, $functions, %case );
    return is join( q{}, %{ search( servers => 2, %case )->{breaches} } ), q{}, 'and not under the real rule';
}

my $ISOLATION = qr/cut off from all/;
my $FILTER    = qr/from the master's port|manager loses the master/;

is_caught_only_if_broken 'half of the voters pass for most', {
    map {
        ( "${_}::is_majority" => sub ( $, $reached, $voters ) { 2 * $reached >= $voters } )
    } qw(Decision::Death Monitor::Evidence)
    },
    wanted  => 'needless',
    servers => 3,
    faults  => 1,
    only    => qr/others/;

is_caught_only_if_broken 'the lease is not waited out', { 'Fence::LeaseWait::outlook' => sub (@) { +{} } },
    wanted => 'writers',
    faults => 2,
    only   => $FILTER;

is_caught 'nor is one that has not been confirmed lately, as at a second try',
    { 'Fence::Lease::facts' => sub ( $real, $lease ) { $lease->holder ? $lease->$real : undef } },
    wanted => 'writers',
    faults => 2,
    only   => $FILTER;

is_caught_only_if_broken 'a change of voters counts before it is confirmed', {
    'Fence::Lease::set_terms' => sub ( $real, $lease, @terms ) {
        my $has_holder = $lease->holder;
        $lease->$real(@terms);
        $lease->_sent( [ $lease->_wanted ] ) if $has_holder;
    }
    },
    wanted  => 'writers',
    servers => 3,
    faults  => 4,
    only    => qr/loses SSH|(?:crashes on|starts on|master and) db2(?!,)/;

is_caught_only_if_broken 'the master is not armed', { 'Fence::File::arm' => sub (@) { 'fence.cnf' } },
    wanted => 'writers',
    faults => 2,
    only   => qr/$ISOLATION|reboots/;

is_caught_only_if_broken 'a voter that was neither stopped nor asked passes for silent',
    { 'Fence::LeaseWait::_should_be_silent' => sub (@) { 1 } },
    wanted      => 'writers',
    servers     => 3,
    ignore_fail => 1,
    faults      => 3,
    only        => qr/db3 from the master's|manager loses the|and db2 are/;

is_caught_only_if_broken 'a voter that was no witness helps to find the master dead',
    { 'Monitor::Evidence::lacks_witness' => sub (@) { 0 } },
    wanted  => 'needless',
    servers => 3,
    faults  => 4,
    only    => qr/$ISOLATION|routine|(?:manager loses|master regains) db2\z/;

is_caught 'the holder never stops the master', { 'Node::Lease::Holder::_run_out' => sub (@) { 1 } },
    wanted => 'writers',
    faults => 1,
    only   => $ISOLATION;

is_caught_only_if_broken 'the holder wants to hear every voter', {
    'Node::Lease::Voters::enough_were_heard_at' => sub ( $, $voters ) {
        min map { $_->{heard_at} } @{ $voters->{voters} };
    }
    },
    wanted  => 'needless',
    servers => 3,
    faults  => 1,
    only    => qr/others/;

is_caught_only_if_broken 'a voter that would hold up the failover cannot renew alone',
    { 'Fence::Lease::_is_enough' => sub (@) { 0 } },
    wanted  => 'outage',
    servers => 4,
    faults  => 1,
    only    => qr/others/;

is_caught 'a lost lease waits for the next pings',
    { 'Fence::Lease::advance' => sub ( $real, $lease ) { ( caller 2 )[3] =~ /renew/ && $lease->$real } },
    wanted => 'guard',
    faults => 1,
    only   => qr/session is ended/;

is_caught 'a restarted master is reopened before it has a lease', { 'Fence::Lease::is_pending' => sub (@) { 0 } },
    wanted => 'writers',
    faults => 3,
    only   => qr/$ISOLATION|master restarts|loses SSH/;

# What docs/safety.md does not promise can indeed happen.
is_caught 'a holder is killed unseen', {},
    denies => ['unseen'],
    wanted => 'writers',
    faults => 2,
    only   => qr/$ISOLATION|holder is killed/;
is_caught 'a manager has only just started', {},
    denies => ['exposed'],
    wanted => 'writers',
    faults => 2,
    only   => qr/$ISOLATION|new manager/;
is_caught 'a voter is lost in mid-failover', {},
    denies  => ['blind'],
    wanted  => 'writers',
    servers => 3,
    faults  => 4,
    only    => qr/keeps db2 from|manager loses (?:the master|db2)\z|master loses db3/;
is_caught 'a fence cannot be taken back', {},
    denies => ['kept_fence'],
    wanted => 'outage',
    faults => 2,
    only   => qr/master crashes|others/;

done_testing;
