package Test::Model::Stage;
use v5.26;
use warnings;
use experimental 'signatures';

# What stands in for SQL, SSH and the work dir around the manager's own objects. None of it decides anything.
## no critic (ProhibitMultiplePackages)

use Test::Model::Part qw(ask NOW);

use Exporter 'import';
use MasterHA::Error qw(fail);
use MasterHA::Fence::Lease;
use MasterHA::Fence::LeaseWait;
use MasterHA::Monitor::Evidence;
use MasterHA::Monitor::Fencing;
use Symbol          qw(qualify_to_ref);
use Test::Snapshots qw(dead master replica server_config topology);

our @EXPORT_OK = qw(id_of messages number_in replace set_stage topology_of);

my ( %settings, %topologies, %configs, $messages );

# Takes ping_interval, and ignore_fail for every replica.
sub set_stage (%new) {
    ( %settings, %topologies, %configs ) = %new;
    $messages = Test::Model::Part->new;
    return;
}

sub messages () { return $messages }

# The master is number 1.
sub id_of     ($number) { return "10.0.0.$number:3306" }
sub number_in ($id)     { return substr $id, 7, 1 }

sub config_of ($number) {
    return $configs{$number} //= server_config( $number, %settings );
}

# A survey has a character for each server, as Test::Model::World gives them. $pid is of the master, if that answers.
sub topology_of ( $survey, $pid ) {
    my @numbers = 1 .. length $survey;
    return $topologies{"$survey $pid"} //= topology(
        ( map { _snapshot( $_, substr( $survey, $_ - 1, 1 ), $pid ) } @numbers ),
        { remembered_ids => { map { id_of($_) => $_ } @numbers } }
    );
}

sub _snapshot ( $number, $seen, $pid ) {
    my %own = ( config => {%settings} );
    return dead( $number, %own ) if $seen eq '-';
    return master( $number, %own, variables => { read_only => $seen eq 'W' ? 'OFF' : 'ON', start_mark => $pid } )
        if $seen =~ /[WR]/;
    return replica( $number, %own, $seen eq 's' ? ( status => { Slave_IO_Running => 'No' } ) : ( source => $seen ) );
}

# Dies if the product no longer has one of them.
sub replace ( $package, %functions ) {
    no warnings qw(redefine prototype);    ## no critic (ProhibitNoWarnings)
    for my $name ( keys %functions ) {
        $package->can($name) or die "$package has no $name";
        *{ qualify_to_ref( $name, $package ) } = $functions{$name};
    }
    return;
}

sub answer_with ( $package, %values ) {
    for my $name ( keys %values ) {
        my $value = $values{$name};
        *{ qualify_to_ref( $name, $package ) } = ref $value eq 'CODE' ? $value : sub (@) { $value };
    }
    return;
}

sub all_of ( $value, @names ) {
    return map { $_ => $value } @names;
}

sub fields (@names) {
    return map {
        my $name = $_;
        $name => sub ( $self, @ ) { $self->{$name} }
    } @names;
}

my $ITSELF  = sub ( $self, @ ) { $self };
my $NOTHING = sub (@) { return };

replace( 'MasterHA::Routing::Vip',   settings    => sub (@) { undef } );
replace( 'MasterHA::Fence::Arming',  tell_repair => $NOTHING );
replace( 'MasterHA::State::Journal', find        => $NOTHING );
replace(
    'MasterHA::Decision::LeaseHealth',
    new    => sub ( $class, %with ) { bless {%with}, $class },
    routes => sub ($self) {
        +{ map { id_of($_) => { address => $_, source => 1, port => 3306 } } 2 .. length $self->{hosts}{survey} };
    }
);
replace(
    'MasterHA::Fence::Reopening',
    forget_stop_hook => $NOTHING,
    last_promotion   => sub (@) {
        my $number = ask('promoted') or return undef;
        return { id => 1, commit => { new_master => { id => id_of($number), label => "db$number" } } };
    },
    _open => sub ( $self, @ ) { $self->should_be_writable && ask('reopen') }
);
replace( 'MasterHA::Cluster::Locks', all_of( $NOTHING, qw(lock unlock) ) );

# Also the log, the work dir, the master's SQL session and the replicas' locks.
package Test::Model::Cluster {
    use parent 'MasterHA::Cluster';
    Test::Model::Stage::answer_with(
        __PACKAGE__,
        Test::Model::Stage::all_of( $ITSELF, qw(log state server failover_lock last_survey) ),
        Test::Model::Stage::all_of( undef,   qw(info warning error holder has_open_journal) ),
        path          => q{},
        snapshots     => [],    # of last_survey, where only rebuilds are looked for: the model has none
        survey        => sub ( $self, $dead = undef ) { Test::Model::Stage::topology_of( $self->look($dead) ) },
        snapshot      => sub ($self) { $self->survey->snapshots->[0] },
        server_config => sub ( $, $id ) { Test::Model::Config->new( Test::Model::Stage::number_in($id) ) },
    );

    sub look ( $self, $dead = undef ) {
        my $survey = Test::Model::Part::ask('survey');
        return $survey =~ s/./-/r, 0 if $dead || $survey =~ /\A-/;
        return $survey, Test::Model::Part::ask('pid');
    }

    sub host ( $self, $config ) {
        my $number = Test::Model::Stage::number_in( $config->id );
        return $number == 1 ? $self->{host} : bless { number => $number }, 'Test::Model::VoterHost';
    }
}

# Keeps the real one out of the states.
package Test::Model::Config {
    use parent 'MasterHA::Config::Server';
    sub new ( $class, $number ) { return bless { number => $number }, $class }
    Test::Model::Stage::answer_with(
        __PACKAGE__,
        map {
            my $name = $_;
            $name => sub ($self) { Test::Model::Stage::config_of( $self->{number} )->$name }
        } qw(id label fence fence_option_file ignore_fail ping_interval secondary_check_script shutdown_script)
    );
}

# Also its own request. One that cannot be reached stays silent.
package Test::Model::VoterHost {
    sub ask      ( $self, @ ) { return $self }
    sub is_ready ($self)      { return $self->_age ne '?' }
    sub result   ( $self, @ ) { return { probes => { $self->_age < 4 ? ( 1 => $self->_age ) : () } } }
    sub _age     ($self)      { return substr Test::Model::Part::ask('probe_ages'), $self->{number} - 2, 1 }
}

# The master's host, over one SSH session at a time. Requests and answers wait for the network, in order.
package Test::Model::Host {
    sub is_open ($self) { return $self->{session} && $self->{session}->is_open }

    sub open ($self) {
        return $self->is_open ? $self->{session} : ( $self->{session} = bless { queue => [] }, 'Test::Model::Session' );
    }

    sub close ($self) {
        my $session = delete $self->{session} or return;
        Test::Model::Part::ask('close_session') if $session->{is_logged_in};
        return $session->end;
    }

    sub ask ( $self, $, $message ) {
        my $session = $self->open;
        my $request = bless { session => $session, message => $message }, 'Test::Model::Request';
        push @{ $session->{queue} }, $request;
        $session->is_open;
        return $request;
    }

    sub answers ($self) {
        return $self->open->is_open && Test::Model::Part::ask('session') eq 'works';
    }

    sub call_repeatable ( $self, $, $arguments, @ ) {
        if ( !$self->answers ) {
            $self->close;
            Test::Model::Part::ask('expose');
            MasterHA::Error::fail( 'no answer', kind => 'timeout' );
        }
        Test::Model::Part::ask(
            arm => $arguments->{identity}{pid},
            $arguments->{was}, $arguments->{facts}{is_writable}
        ) or MasterHA::Error::fail( 'refused', kind => 'node' );
        return { file => 'fence.cnf' };
    }
}

package Test::Model::Session {
    use Test::Model::Part qw(ask NOW);

    sub is_open ($self) {
        return !!0 if $self->{has_ended};
        return !!1 if !( $self->{is_logged_in} ||= ask('log_in') );
        my $state = ask('session');
        return $self->end if $state eq 'ended';
        for my $request ( grep { $_->{message} && $state ne 'silent' } @{ $self->{queue} } ) {
            my $message = Test::Model::Stage::messages()->number_of( $request->{message} );
            my ( $answer, $holder ) = split / /,
                ask( lease => $message, delete( $request->{message} )->{terms} ? 1 : 0 );
            $request->{answer} = { state => $answer, holder => $holder, boot_id => 'boot', clock => NOW };
        }
        $_->{is_ready} = 1 for $state eq 'works' ? splice @{ $self->{queue} } : ();
        return !!1;
    }

    sub fd ($self) { return $self->{has_ended} ? undef : 1 }

    sub end ($self) {
        %$_    = ( is_ready  => 1 ) for @{ $self->{queue} };
        %$self = ( has_ended => 1 );
        return !!0;
    }
}

package Test::Model::Request {
    sub session ($self) { return $self->{session} }

    sub is_ready ($self) {
        return $self->{is_ready} || $self->{session}->is_open && $self->{is_ready} || !!$self->{is_ready};
    }

    sub result ( $self, @ ) {
        my $answer = $self->{answer} // MasterHA::Error::fail( 'lost', kind => 'unreachable' );
        return $answer->{state} ne 'error' ? $answer : MasterHA::Error::fail( 'refused', kind => 'node' );
    }
}

# { survey, start_mark, pid, fence }. The last two are from the master's host, if that has answered.
package Test::Model::Check {
    use parent 'MasterHA::Check';
    Test::Model::Stage::answer_with(
        __PACKAGE__,
        hosts    => $ITSELF,
        topology => sub ($self) { Test::Model::Stage::topology_of( @$self{qw(survey start_mark)} ) },
        Test::Model::Stage::all_of( $NOTHING, 'obstacles' ),
        witnesses => sub ($self) { $self->topology->replicas },
    );

    sub record ($self) {
        return {} if !$self->{pid};
        return {
            has_fence => 1,
            identity  => { pid => $self->{pid}, boot_id => 'boot', start_time => 0, port => 3306 }
        };
    }

    sub answer ( $self, $, $request ) {
        return $self->record if $request eq 'identify' || !$self->{pid};
        my ( $role, $pid, $was_writable ) = split / /, $self->{fence};
        my %found = ( effective => 1, problems => [], file => 'fence.cnf' );
        return { %found, $role ? ( role => $role, found => 'fence.cnf' ) : () } if ( $role // q{} ) ne 'armed';
        my $facts = MasterHA::Fence::Arming->facts_of( $self->topology->master );
        return {
            %found,
            role          => $role,
            found         => 'fence.cnf',
            holds         => 1,
            has_restarted => $pid != $self->{pid},
            facts         => { %$facts, is_writable => $was_writable, strays => [] }
        };
    }
}

# The monitor around Monitor::Fencing: its pinger, its watch, its checks and the operator's orders.
package Test::Model::Monitor {
    use parent map { "MasterHA::$_" } qw(Monitor::Pinger Monitor::Watch Monitor::Recheck Daemon::Requests);
    Test::Model::Stage::answer_with(
        __PACKAGE__,
        Test::Model::Stage::fields(qw(checkup connected has_reconnected latest may_have_restarted pause)),
        history     => $ITSELF,
        hurry       => sub ($self) { $self->{is_check_due} = 1 },
        config      => sub ($) { Test::Model::Config->new(1) },
        interval    => sub ($self) { $self->config->ping_interval },
        is_writing  => !!0,
        write_state => 'none',
    );
}

# All that Monitor::Evidence polls. A witness has the number of its replica.
package Test::Model::Senses {
    use parent map { "MasterHA::$_" } qw(Monitor::PortProbe Monitor::ProcessProbe Check::ReplicaProbe);
    use Test::Model::Part qw(ask NOW);
    Test::Model::Stage::answer_with(
        __PACKAGE__,
        Test::Model::Stage::all_of( undef, qw(counts_heartbeats is_port_vacant) ),
        Test::Model::Stage::all_of( NOW,   qw(asked_at answered_at) ),
        Test::Model::Stage::all_of( 1,     qw(is_asking is_independent) ),
        poll        => sub ( $self, @ ) { $self->{number} },
        name        => 'a witness',
        answer      => sub ($self) { ask( witness => $self->{number} ) },
        state       => sub ($) { ask('port') =~ s/accepts/silent/r },
        accepts     => sub ($) { ask('port') eq 'accepts' },
        has_reached => sub ( $, $id ) { ask( reaches => Test::Model::Stage::number_in($id) ) },
        process     => sub ($self) { $self->{pid} && $self->{host}->answers ? ask( fate => $self->{pid} ) : 'unknown' },
    );
}

1;
