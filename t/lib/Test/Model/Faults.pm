package Test::Model::Faults;
use v5.26;
use warnings;
use experimental 'signatures';

# All that can happen to a Test::Model::World, repairs included.

use Exporter 'import';

our @EXPORT_OK = qw(check_routinely faults_of repair);

# [ kind, text, what it does ]. That returns false where it cannot happen. With %s, it takes any set of replicas.
my @FAULTS = (
    [ partition => 'the master is cut off from all',                \&_partition ],
    [ partition => 'the master and %s are cut off from the others', \&_partition ],
    [ partition => 'the network heals',                             \&_heal ],
    [ link      => 'the manager loses the master',                  _path('cut') ],
    [ link      => 'the manager regains the master',                _path('open') ],
    [ one_way   => q{the master's answers to the manager are lost}, _path('deaf') ],
    [ one_way   => 'the manager loses SSH to the master',           _path('ssh_cut') ],
    [ link      => 'the manager loses %s',                          _each( to_us => 'o',   'x' ) ],
    [ link      => 'the manager regains %s',                        _each( to_us => 'x',   'o' ) ],
    [ link      => 'the master loses %s',                           _each( link  => 'omr', 'x' ) ],
    [ link      => 'the master regains %s',                         _each( link  => 'xmr', 'o' ) ],
    [ one_way   => q{a filter keeps %s from the master's port},     _each( link  => 'o',   'm' ) ],
    [ one_way   => 'a filter keeps the master from the port of %s', _each( link  => 'o',   'r' ) ],
    [ timeout   => 'the master drops its dead connections',         \&_drop_connections ],
    [ timeout   => q{the manager's ssh ends},                       \&_end_ssh ],
    [ timeout   => 'a routine check runs',                          \&check_routinely ],
    [ replica   => 'mysqld crashes on %s',                          _each( process => 'uf', 'd' ) ],
    [ replica   => 'mysqld freezes on %s',                          _each( process => 'u',  'f' ) ],
    [ replica   => 'mysqld goes on on %s',                          _each( process => 'f',  'u' ) ],
    [ replica   => 'mysqld starts on %s',        \&_start_replicas ],
    [ master    => 'the master crashes',         sub ($world) { $world->end_mysqld } ],
    [ master    => 'the master restarts',        sub ($world) { $world->end_mysqld && $world->start_mysqld } ],
    [ master    => 'the master hangs',           _change( mysqld => 'up',   'hung' ) ],
    [ master    => 'the master goes on',         _change( mysqld => 'hung', 'up' ) ],
    [ master    => q{the master's host reboots}, \&_reboot ],
    [ manager   => 'the manager is killed',      sub ($world) { _replace_manager( $world, 0 ) } ],
    [ manager   => 'a new manager starts',       sub ($world) { _replace_manager( $world, 1 ) } ],
    [ manager   => 'the manager freezes',        \&_freeze_manager ],
    [ manager   => 'the manager goes on',        _change( manager_is_frozen => 1, 0 ) ],
    [ manager   => 'the manager is paused',      _manager( "pause\t1" => _pause(1) ) ],
    [ manager   => 'the manager is resumed',     _manager( "pause\t0" => _pause(0) ) ],
    [ holder    => q{the SSH session is ended on the master's host}, \&_end_session ],
    [ holder    => 'the holder is killed',                           \&_kill_holder ],
    [ holder    => 'the holder freezes',                             \&_freeze_holder ],
    [ holder    => 'the holder goes on',                             \&_wake_holder ],
);

# Returns a list of [ text, what it does, its replicas, the groups after it ]. Replicas are in one group, as "23 45",
# while nothing has told them apart; so of a group it matters only how many a fault takes.
sub faults_of ( $groups, @kinds ) {
    my @sets = ( [ [], q{} ] );
    for my $group ( split / /, $groups ) {
        @sets = map {
            my ( $taken, $after ) = @$_;
            map { [ [ @$taken, split //, substr $group, 0, $_ ], "$after " . $group =~ s/\A.{$_}\K/ /r ] }
                0 .. length $group;
        } @sets;
    }
    shift @sets;
    my %is_wanted = map { $_      => 1 } @kinds;
    my %is_kind   = map { $_->[0] => 1 } @FAULTS;
    die "There is no kind of fault '$_'\n" for grep { !$is_kind{$_} } @kinds;
    return map {
        my ( undef, $text, $action ) = @$_;
        $text !~ /%s/ ? [ $text, $action, [], $groups ] : map {
            [ sprintf( $text, join ', ', map { "db$_" } @{ $_->[0] } ), $action, $_->[0], join ' ', split ' ', $_->[1] ]
        } @sets;
    } grep { !@kinds || $is_wanted{ $_->[0] } } @FAULTS;
}

# Ends every fault, and starts what is down.
sub repair ($world) {
    _heal($world);
    _start_replicas( $world, grep { $world->get( process => $_ ) eq 'd' } $world->replicas );
    $world->set( process => 'u', $world->replicas );
    $world->start_mysqld if $world->{mysqld} eq 'down';
    @$world{qw(mysqld manager_is_frozen)} = ( 'up', 0 );
    _wake_holder($world);
    _manager( "pause\t0" => _pause(0) )->($world);
    _replace_manager( $world, 1 ) if !$world->{is_on};
    return 1;
}

sub check_routinely ($world) {
    state $check = _manager( check_soon => sub ($world) { $world->phase eq 'watching' } );
    return $check->($world);
}

sub _change ( $field, $from, $to ) {
    return sub ($world) { $world->{$field} eq $from && length( $world->{$field} = $to ) };
}

sub _path ($state) {
    return sub ($world) { $world->{path} ne $state && ( $world->{path} = $state ) };
}

sub _each ( $field, $from, $to ) {
    return sub ( $world, @numbers ) {
        !grep( { index( $from, $world->get( $field, $_ ) ) < 0 } @numbers ) && $world->set( $field, $to, @numbers );
    };
}

sub _heal ($world) {
    $world->{path} = 'open';
    return $world->set( link => 'o', $world->replicas ) && $world->set( to_us => 'o', $world->replicas );
}

# In place of any cut before it.
sub _partition ( $world, @with_master ) {
    _heal($world);
    $world->{path} = 'cut';
    $world->set( link => 'x', $world->replicas );
    return $world->set( link => 'o', @with_master ) && $world->set( to_us => 'x', @with_master );
}

sub _drop_connections ($world) {
    my @dead = grep { $world->get( link => $_ ) =~ /[xm]/ || $world->get( process => $_ ) eq 'f' } $world->replicas;
    return $world->runs && $world->set( listed => 'n', @dead );
}

sub _start_replicas ( $world, @numbers ) {
    return _each( process => 'd', 'u' )->( $world, @numbers )
        && $world->set( receiver => 'r', grep { $world->get( receiver => $_ ) eq 's' } @numbers );
}

sub _manager ( $call, $may ) {
    return sub ($world) {
        $world->{is_on}
            && !$world->{manager_is_frozen}
            && !$world->{has_more}
            && $may->($world)
            && $world->tell_manager($call);
    };
}

sub _pause ($is_paused) {
    return sub ($world) {
        return 0 if $world->{is_paused} == $is_paused || $world->phase =~ /beginning|committing/;
        @$world{qw(is_paused is_pinged ping_counts)} = ( $is_paused, 0, 0 );
        return $world->expose;
    };
}

sub _replace_manager ( $world, $is_on ) {
    @$world{qw(is_on is_paused manager_is_frozen has_more lacks_check is_pinged ping_counts)} = ( $is_on, (0) x 6 );
    return $world->expose && $world->tell_manager( $is_on ? 'start' : 'end' );
}

sub _freeze_manager ($world) {
    return $world->{is_on} && _change( manager_is_frozen => 0, 1 )->($world);
}

sub _end_ssh ($world) {
    return $world->{is_on} && $world->{ssh} =~ /open|killed/ && $world->expose && $world->tell_manager('lose_session');
}

sub _end_session ($world) {
    return 0 if $world->{ssh} ne 'open' || $world->{holder_is_frozen};
    $world->{ssh} = 'killed';
    return $world->expose(1) && $world->tell_holder('lose_session') && $world->tell_holder('watch');
}

sub _kill_holder ($world) {
    return 0 if $world->{holder} eq q{};
    @$world{qw(holder holder_is_frozen)} = ( q{}, 0 );
    return $world->expose(1);
}

sub _freeze_holder ($world) {
    return $world->{holder} ne q{} && _change( holder_is_frozen => 0, 1 )->($world) && $world->expose(1);
}

sub _wake_holder ($world) {
    return _change( holder_is_frozen => 1, 0 )->($world) && $world->settle->tell_holder('watch');
}

sub _reboot ($world) {
    @$world{qw(holder holder_is_frozen)} = ( q{}, 0 );
    $world->{ssh} = $world->{ssh} =~ /open|killed/ ? 'killed' : 'none';
    return $world->end_mysqld && $world->start_mysqld;
}

1;
