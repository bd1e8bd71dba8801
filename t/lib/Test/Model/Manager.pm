package Test::Model::Manager;
use v5.26;
use warnings;
use experimental 'signatures';

# The order in which masterha_manager --keep_running calls the product's own objects, a step at a time. It follows
# Daemon::Loop, Monitor and Operation::Failover::Steps, which wait and so cannot be run here.

use Test::Model::Part qw(age ask NOW);

use MasterHA::Decision::Failover;
use MasterHA::Decision::Lease qw(why_no_fence);
use MasterHA::Error           qw(attempt);
use Test::Model::Stage        qw(id_of);
use Test::Snapshots           qw(at);

# The most turns of the monitor's loop between two pings; and seconds between two tries of a failover.
use constant { TURNS => 5, RETRY_SECONDS => 2 };

sub new ($class) {
    return bless { phase => 'off' }, $class;
}

# What it has in its work dir is all that outlasts it.
sub end ($self) {
    $self->_host->close if $self->{cluster};
    %$self = ( phase => 'off', %$self{qw(connected journal)} );
    return;
}

sub start ($self) {
    $self->end;
    my $cluster = $self->{cluster} = bless { host => bless {}, 'Test::Model::Host' }, 'Test::Model::Cluster';
    $self->{lease} = MasterHA::Fence::Lease->new( cluster => $cluster, config => Test::Model::Config->new(1) );
    $self->{phase} = 'starting';
    return;
}

sub pause ( $self, $is_paused ) {
    $self->{pause} = $is_paused;
    $self->{monitor}{pause} = $is_paused if $self->{monitor};
    return $self->{phase} eq 'watching' && $self->_rest;
}

sub check_soon    ($self) { return $self->{monitor}->hurry && $self->_rest }
sub lose_session  ($self) { return $self->_host->close }
sub wait_a_second ($self) { return age($self) }

sub next_second ($self) {
    age($self);
    return $self->go_on;
}

# A step that says so is followed by the next in the same second, unless a fault strikes between them.
sub go_on ($self) {
    return if $self->{phase} eq 'off';
    $self->_host->is_open;
    return $self->can("when_$self->{phase}")->($self);
}

sub _go_on_as ( $self, $phase ) {
    $self->{phase} = $phase;
    return ask('goes_on');
}

sub _host ($self) {
    return $self->{cluster}{host};
}

sub when_starting ($self) {
    return $self->_go_on_as('beginning') if $self->{journal};
    my $check  = $self->_check;
    my $master = $check->topology->master;
    return if !$master || $master->id ne id_of(1) || $self->{pause} && $master->is_dead;
    my $monitor = $self->{monitor} = bless { checkup => $check, latest => $check, %$self{qw(connected pause)} },
        'Test::Model::Monitor';
    $monitor->{connected} = [ split //, ask('attached') ] if $master->is_alive;
    $self->{fencing}      = MasterHA::Monitor::Fencing->new( %$self{qw(lease cluster)},
        map { $_ => $monitor } qw(requests pinger watch recheck) );
    delete @$self{qw(connected is_well has_pinged)};
    $self->{phase} = 'watching';
    return;
}

sub _check ($self) {
    my %check;
    @check{qw(survey start_mark)} = $self->{cluster}->look;
    @check{qw(pid fence)} = ( $check{start_mark}, ask('fence_file') ) if $check{start_mark} && $self->_host->answers;
    return bless \%check, 'Test::Model::Check';
}

sub when_watching ($self) {
    my $monitor = $self->{monitor};
    my $ping    = ask( ping => $self->{pause} ? 0 : 1 );
    return $self->_begin_inquiry if $ping eq 'fails';
    my $listed = ask('attached');
    $monitor->hurry if $listed ne join q{}, @{ $monitor->{connected} // [] };
    $monitor->{connected} = [ split //, $listed ];
    $self->{fencing}->note_good_ping( $self->{is_well} ? 0 : 1 );
    $monitor->{may_have_restarted} = $monitor->hurry if $ping eq 'reconnects';
    @$self{qw(is_well has_pinged)} = ( 1, 1 );
    return $self->_rest;
}

# The loop sleeps until the next ping, unless it is told that there is more to do or its session has something to read.
sub _rest ($self) {
    my ( $fencing, $monitor ) = @$self{qw(fencing monitor)};
    ask(
        note_check => $monitor->{latest}{survey},
        $monitor->{checkup}{pid} // 0, join q{}, @{ $monitor->connected // [] }
    );
    for ( 1 .. TURNS ) {
        $fencing->release_if_paused;
        return $self->_recheck if delete $monitor->{is_check_due};
        last                   if !$fencing->tend && !( $fencing->fd && $self->{lease}->_question );
    }
    $self->{phase} = 'watching';
    return;
}

sub _recheck ($self) {
    my ( $monitor, $check ) = ( $self->{monitor}, $self->_check );
    my $master = $check->topology->master;
    if ( $master && $master->id ne id_of(1) ) {
        $self->{lease}->release;
        return $self->_leave_monitor('starting');
    }
    $monitor->{latest}                        = $check        if !$master || $master->is_alive;
    @$monitor{qw(checkup may_have_restarted)} = ( $check, 0 ) if $check->has_live_master;
    return $self->_go_on_as('resting');
}

sub when_resting ($self) {
    return $self->_rest;
}

sub _begin_inquiry ($self) {
    my ( $monitor, $checkup ) = ( $self->{monitor}, $self->{monitor}->checkup );
    $self->{fencing}->note_failed_ping;
    $monitor->hurry;
    my $senses = bless { pid => $checkup->{pid}, host => $self->_host }, 'Test::Model::Senses';
    $self->{evidence} = MasterHA::Monitor::Evidence->new(
        %$self{qw(cluster lease)},
        ( map { $_ => $senses } qw(_port _replicas _master_host) ),
        _witnesses => [ map { bless { number => $_->snapshot->server_id }, ref $senses } $checkup->topology->replicas ],
        checkup    => $checkup,
        pinger     => $monitor,
        connected  => $monitor->connected,
        since      => NOW,
        may_fence  => 1,
        idle       => sub ($) { },
    );
    delete $self->{evidence}{idle};    # code cannot be stored
    @$self{qw(phase is_well)} = ( 'inquiring', 0 );
    return $self->when_inquiring;
}

sub when_inquiring ($self) {
    my ( $evidence, $verdict ) = $self->{evidence};
    for ( 1, 2 ) {
        if ( ask('port') eq 'answers' ) {
            delete $self->{evidence};
            $self->{phase} = 'watching';
            return $self->when_watching;
        }
        $verdict = $evidence->_look(1);
        last if $verdict->{state} eq 'dead';
    }
    return if $verdict->{state} ne 'dead';

    my %is_listed = map { $_ => 1 } @{ $self->{monitor}->connected // [] };
    ask( note_verdict => join q{}, sort keys %is_listed ) if !$evidence->lacks_witness;    # the failover asks
    $self->{case} = {
        %{ $self->{fencing}->facts },
        is_reachable => $self->_host->answers,
        port_refuses => $evidence->is_refused,
        renewed_at   => $self->{lease}->renewed_at,
        left => [ $self->{has_pinged} ? grep { !$is_listed{$_} } 2 .. length $evidence->checkup->{survey} : () ],
    };
    $self->{case}{lease}{good_until} &&= 9**99 if $self->{case}{lease};
    $self->_host->close                        if !$self->{case}{is_reachable};
    return $self->_leave_monitor('starting')   if $self->{pause};
    $self->_leave_monitor('beginning');
    return ask('goes_on');
}

sub _leave_monitor ( $self, $phase ) {
    $self->{connected} = $self->{monitor}->connected;
    delete @$self{ qw(monitor fencing evidence is_well has_pinged), $phase eq 'starting' ? 'case' : () };
    $self->{phase} = $phase;
    return;
}

sub when_beginning ($self) {
    my $case = $self->{case} //= { %{ $self->{journal} }, renewed_at => NOW, is_reachable => $self->_host->answers };
    my $topology = $self->{cluster}->survey( id_of(1) );
    my $decision = MasterHA::Decision::Failover->new(
        topology        => $topology,
        is_monitored    => 1,
        may_read_binlog => !!$case->{is_reachable},
        record          =>
            { watched_until => 1, history => { left_at => { map { id_of($_) => at( 1, 4 ) } @{ $case->{left} } } } }
    );
    my $is_master = !$topology->problems && $topology->master->id eq id_of(1);
    return $self->_give_up if !$is_master || ask('promoted') || $decision->refusals || ask('is_heard');

    $self->{journal} = { %$case{qw(lease is_armed port_refuses left)} };
    my @stopped = split //, ask('stop_receivers');
    if ( $case->{is_reachable} && $self->_host->answers ) {
        ask('fence');
        $self->_host->ask( lease => { do => 'dismiss' } );
        $case->{is_fenced} = 1;
    }
    return $self->_give_up if !$case->{is_fenced} && $decision->unproved_absences;
    $case->{wait} = MasterHA::Fence::LeaseWait->new(
        cluster    => $self->{cluster},
        config     => Test::Model::Config->new(1),
        facts      => $case->{lease},
        renewed_at => $case->{renewed_at},
        stopped    => [ map { id_of($_) } @stopped ],
    ) if $case->{lease} && !$case->{is_fenced} && !( $case->{is_reachable} && $case->{port_refuses} );
    return $self->_go_on_as('committing');
}

sub when_committing ($self) {
    my ( $case, $outlook ) = $self->{case};
    if ( my $wait = $case->{wait} ) {
        return $self->_give_up if attempt { $outlook = $wait->outlook };
        %{ $wait->_probes } = ();    # the world tells their exact ages
        return if $outlook->{until};
        $case->{is_fenced} = !defined why_no_fence( $case, $outlook->{doubt} );
    }
    return $self->_give_up if ask('survey') =~ /\AW/ || !ask( promote => $case->{is_fenced} ? 1 : 0 );
    delete $self->{journal};
    return $self->end;
}

sub _give_up ($self) {
    ask( take_back => $self->{case}{is_reachable} && $self->_host->answers ? 1 : 0 ) if delete $self->{journal};
    delete $self->{case};
    @$self{qw(phase rest)} = ( 'standing_by', RETRY_SECONDS );
    return;
}

sub when_standing_by ($self) {
    $self->{lease}->look_for_return;
    return if --$self->{rest} && ask('port') ne 'answers';
    delete $self->{rest};
    $self->{phase} = 'starting';
    return;
}

1;
