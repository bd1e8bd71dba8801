package Test::Faults::Operator;
use v5.26;
use Moo;
use experimental 'signatures';

# The only hands beside the daemon's. They undo their own faults, and run the commands that the product asks for; xt/faults
# lists those. Each is counted.

use JSON::PP                 ();
use List::Util               qw(any first);
use Test::Cluster::Util      qw(checkout eventually now slurp spew);
use Test::Faults::Inspection qw(source_of try_on);
use Test::Faults::Machine;

use constant { MOST_TRIES => 4, DAEMON_SECONDS => 2, STOPPED_SECONDS => 5, UNKNOWN_XID => 1397 };

# A rejoin puts the channel back, so only its alarm shows the applier's error. The rebuild that it offers excuses nothing.
use constant UNAPPLIED => qr/may be beyond repair/;

has [qw(stage diary)] => ( is => 'ro', required => 1, weak_ref => 1 );

# { process, operation, server, ending }: the one under way, and the last switchover.
has [qw(_job _switchover _stopped)]                      => ( is => 'rw' );
has [qw(_tries _unfinished _owed _seen_since _prepared)] => ( is => 'ro',  default => sub { {} } );
has has_changed_semi_sync                                => ( is => 'rwp', default => 0 );
has _chores                                              => ( is => 'ro',  default => sub { [] } );

sub running_command ($self) {
    my $job = $self->_job;
    return $job && $job->{process}->is_running ? $job->{process} : undef;
}

sub is_busy ($self) { return !!$self->_job }

sub put_off    ( $self, $chore )           { return push $self->_chores->@*, $chore }
sub owes_start ( $self, $server, $thread ) { return $self->_owed->{ $server->name }{$thread} = 1 }

sub tidy_up ($self) {
    $_->() for splice $self->_chores->@*;
    return;
}

sub tend ($self) {
    my $stopped = $self->_stopped;
    $_->() for $stopped && now() > $stopped->{until} ? splice $stopped->{endings}->@* : ();
    my $job = $self->_job or return;
    my ( $diary, $process, $operation, $server ) = ( $self->diary, $job->@{qw(process operation server)} );
    if ( $process->is_running ) {
        $job->{has_begun} ||=
            $process->stderr =~ ( $operation eq 'switchover' ? qr/Alive Master/ : qr/\n/ ) && $diary->begin($operation);
        return;
    }
    my $exit = $process->exit;
    $self->_job(undef);
    $diary->end($operation);
    $diary->note("OPERATOR: the $operation has ended with $exit");
    $diary->count( "operator: $operation" . ( $exit ? ", exit code $exit" : q{} ) );
    $job->{ending}->()                            if $job->{ending};
    $self->_unfinished->{ $server->name } = $exit if $operation eq 'rebuild';
    return;
}

sub _start ( $self, $operation, $server, @command ) {
    my $name = $server ? $server->name : 'the cluster';
    return 0 if $self->_tries->{"$operation $name"}++ >= MOST_TRIES;
    $self->diary->note("OPERATOR: $operation, $name");
    return $self->_job(
        { operation => $operation, server => $server, process => $self->stage->manager->spawn(@command) } );
}

sub start_switchover ( $self, $server ) {
    my @command =
        qw(masterha_master_switch --master_state=alive --interactive=0 --pause_manager --orig_master_is_new_slave);
    my $job = $self->_start( switchover => $server, @command, '--new_master_host=' . $server->hostname ) or return 0;
    $job->{ending} = $self->diary->trouble( unwatched => $self->stage->setup->names );
    $self->diary->promoted( $server->name ) if !$self->_switchover;
    return $self->_switchover($job);
}

# The daemon must not see these keys, or it would start old masters itself.
sub start_rebuild ( $self, $server, $donor = undef ) {
    my $cluster = $self->stage->cluster;
    my %keys    = (
        mysqld_stop_command  => Test::Faults::Machine::STOP_COMMAND,
        mysqld_start_command => Test::Faults::Machine::START_COMMAND,
        $cluster->build eq 'mysql-5.7' ? ( rebuild_script => "$^X " . checkout() . '/t/lib/Test/Faults/copy.pl' ) : (),
    );
    my $global =
        spew( $cluster->dir . '/rebuild.cnf', join q{}, "[server default]\n", map { "$_=$keys{$_}\n" } keys %keys );
    $donor //= first {
        try_on( $_, sub ($other) { $other->is_writable } )
    } $cluster->servers if $keys{rebuild_script};
    my $job = $self->_start(
        rebuild => $server,
        qw(masterha_rejoin --rebuild --interactive=0), '--conf=' . $cluster->config_file, "--global_conf=$global",
        '--host=' . $server->hostname, $donor ? '--donor_host=' . $donor->hostname : (), { conf => 0 }
    ) or return 0;
    return $job->{ending} = $self->diary->trouble( down => $server->name );
}

# Once the faults are healed. Does one thing at most that takes a command, and says whether it did.
sub attend ( $self, $roles, $status ) {
    my $said     = $status->{text};
    my $is_stuck = $self->_has_lasted( bad => !$status->{is_good} && !$roles->{strays}->@* )
        || $self->_has_lasted( masterless => !$roles->{master} );
    my $master = $roles->{master};
    return 1 if $self->_finish_switchover($said) || $self->_stop_damaged_master($said);
    return 1 if $master && $self->_rebuild_one( $roles, $said );

    # No check ends while commits wait, so a broken binlog is named only once they are released.
    $self->_suspend_semi_sync($master)
        if $master && $is_stuck && $said =~ /semi-sync blocks every commit/ && $self->diary->had_trouble('reset');
    my $is_guard_final = !$roles->{strays}->@* && $said =~ /If another failover is wanted/;
    return ( $is_stuck || $is_guard_final ) && $self->_acknowledge($said);
}

# The daemon gets the first chance.
sub _has_lasted ( $self, $what, $is_so ) {
    return delete( $self->_seen_since->{$what} ) && 0 if !$is_so;
    return now() - ( $self->_seen_since->{$what} //= now() ) >= DAEMON_SECONDS;
}

sub _finish_switchover ( $self, $said ) {
    my $job = $self->_switchover or return 0;
    return $said =~ /switchover is unfinished|unfinished switchover/i && $self->start_switchover( $job->{server} );
}

# Until the daemon has had time to fail over. If it has not, the alarm's other way out is taken.
sub _stop_damaged_master ( $self, $said ) {
    my ($name) = $said =~ /"(db\d)[^"]*Stop it, so that a replica takes over/ or return 0;
    return !$self->_stopped->{endings}->@* && $self->_open_by_hand($name) if $self->_stopped;
    $self->diary->note("OPERATOR: stops $name");
    $self->diary->count('operator: stop a damaged master');
    return $self->_stopped(
        {
            until   => now() + STOPPED_SECONDS,
            endings => [ $self->diary->trouble( down => $name ), $self->stage->machine($name)->crash ]
        }
    );
}

sub _open_by_hand ( $self, $name ) {
    my $server = $self->stage->cluster->server($name);
    try_on( $server, sub ($) { $server->sql('SET GLOBAL read_only = 0') } ) or return 0;
    $self->diary->note("OPERATOR: opens $name");
    $self->_set_has_changed_semi_sync(1);    # it has not survived the restart
    return $self->_stopped->{is_opened} = 1;
}

sub _acknowledge ( $self, $said ) {
    return $self->_start( ack => undef, qw(masterha_ctl ack) ) if $said =~ /masterha_ctl ack/;
    return scalar unlink $said =~ /remove (\S+[.]failover[.](?:complete|error))/gi;
}

sub _answers ($server) {
    return try_on( $server, sub ($) { $server->value('SELECT 1') } );
}

# After a broken binlog no replica is a fit donor. A server is not rebuilt while another replicates from it.
sub _rebuild_one ( $self, $roles, $said ) {
    my ( $stage, $master ) = ( $self->stage, $roles->{master} );
    my @replicas = grep { $_ != $master && _answers($_) || $self->_unfinished->{ $_->name } } $stage->servers;
    my $is_all   = $said =~ /Rebuild them/ || ( $self->_stopped // {} )->{is_opened};
    my %is_named = map { $_ => 1 } _named_in( $said, sub ($text) { $text =~ /--rebuild/ && $text !~ UNAPPLIED } );
    my %is_stuck = map { $_ => 1 } _named_in( $said, sub ($text) { $text =~ UNAPPLIED } );
    my %is_stray = map { $_->name => 1 } $roles->{strays}->@*;
    my $server   = first {
        my $name = $_->name;
        $is_named{ $_->ip }
            || $is_all && ( $self->_unfinished->{$name} // 1 )
            || $is_stray{$name}
            && ( $self->_unfinished->{$name} || $self->_is_broken( $_, $master, $is_stuck{ $_->ip } ) )
    } grep { $_ != $master } @replicas or return 0;
    my $follower = first { $_ != $master && ( source_of( $stage, $_ ) // 0 ) == $server } @replicas;
    $server = $follower // $server;
    $self->_suspend_semi_sync($master)
        if $said =~ /semi-sync blocks every commit/
        || !grep { !$is_stray{ $_->name } && $_ != $master && $_ != $server } $stage->servers;
    return $self->start_rebuild( $server, $self->diary->had_trouble('binlog') ? $master : undef );
}

# With no replica to acknowledge them, commits wait, and so does a copy. The alarm names this way out.
sub _suspend_semi_sync ( $self, $master ) {
    my $switch = 'rpl_semi_sync_' . ( $master->build->is_modern ? 'source' : 'master' ) . '_enabled';
    my $set    = sub ($value) {
        try_on( $master, sub ($) { $master->sql("SET GLOBAL $switch = $value") } );
    };
    return
        if !$self->stage->setup->choice('semi_sync')
        || !try_on( $master, sub ($) { $master->value("SELECT \@\@$switch") } );
    $self->_set_has_changed_semi_sync(1);
    $self->diary->count('operator: semi-sync off for a rebuild') if $set->(0);

    # Only a check shows the manager that it is on again, and the next round must not strike before.
    my $view    = $self->stage->cluster->workdir . '/app.state/view.json';
    my $is_seen = sub () { -e $view && JSON::PP->new->decode( slurp($view) )->{semi_sync} };
    return $self->put_off( sub () { $set->(1) && eventually( $is_seen, 20 ) } );
}

sub _named_in ( $said, $is_meant ) {
    my $status   = eval { JSON::PP->new->decode($said) } or return;
    my @findings = map { ( $status->{$_} // [] )->@* } qw(alarms obstacles handicaps warnings);
    return
        map { ( $_->{id} // $_->{host} // q{} ) =~ /(\d+(?:[.]\d+){3})/ } grep { $is_meant->( $_->{text} ) } @findings;
}

# The daemon never skips an error. It is the product's unless the server's own crash explains it, or a harmed binlog, or
# a crash of the present master within an XA statement, which only MySQL 8 makes good.
sub _is_broken ( $self, $server, $master, $has_stopped_rejoin ) {
    my $status = try_on( $server, sub ($) { $server->replica_status } );
    my $error  = $status && any { $status->{"Slave_${_}_Running"} eq 'No' && $status->{"Last_${_}_Errno"} } qw(IO SQL);
    my $is_xa  = $error  && $status->{Last_SQL_Errno} == UNKNOWN_XID && !$server->build->is_modern;
    return $self->_has_lasted( 'broken ' . $server->name, $error || $has_stopped_rejoin )
        && ( $self->diary->had_trouble( down => $server->name )
        || $is_xa && $self->diary->had_trouble( down => $master->name )
        || $self->diary->had_trouble('binlog') );
}

# A receiver is not started towards a master that has been replaced.
sub start_stopped_threads ( $self, $roles ) {
    my $is_overdue = $self->_has_lasted( masterless => !$roles->{master} );
    return if !$roles->{master} && !$is_overdue;
    my %relay_of = $self->stage->setup->tier;
    for my $server ( grep { $self->_owed->{ $_->name } } $roles->{strays}->@* ) {
        my $source    = source_of( $self->stage, $server ) or next;
        my $is_placed = $roles->{master} && $source == $roles->{master} || $relay_of{ $server->name };
        for my $start (
            map  { "start_${_}_thread" }
            grep { $_ eq 'sql' || $is_placed } keys $self->_owed->{ $server->name }->%*
            )
        {
            try_on( $server, sub ($) { $server->$start } );
        }
    }
    return;
}

# As the clients' transaction manager: commits what has been prepared since the last look. True if nothing is prepared.
sub end_prepared ( $self, $master ) {
    my $ids = try_on(
        $master,
        sub ($) {
            [ map { $_->{data} } $master->rows('XA RECOVER') ]
        }
    ) or return 0;
    for my $id ( grep { now() - ( $self->_prepared->{$_} //= now() ) > 0.3 } @$ids ) {
        try_on( $master, sub ($) { $self->_end_on_master( $master, $id ) } );
    }
    $self->_end_unlogged( $master, @$ids );
    return !@$ids;
}

# One is rolled back only where a failover's report says so.
sub _end_on_master ( $self, $master, $id ) {
    my $is_repeated = $self->diary->log =~ /Roll back any that had ended before/
        && $master->value("SELECT COUNT(*) FROM app.ledger WHERE id = $id");
    my $end = $is_repeated ? 'XA ROLLBACK' : 'XA COMMIT';
    $master->sql("$end '$id'");
    return $self->diary->count("operator: $end");
}

# Only where a failover's report or an alarm says so.
sub _end_unlogged ( $self, $master, @prepared ) {
    my $named = sub ($after) {
        map { $_ => 1 } map { /'(\d+)'/g } $self->diary->log =~ /$after(.*)/g;
    };
    my %is_orphan = $named->('as after a crash there');
    my %is_due    = ( %is_orphan, $named->('then on every replica') ) or return;
    delete @is_due{@prepared};
    for my $server ( grep { $_ != $master } $self->stage->servers ) {
        my $end = sub ($) {
            return if !$server->is_replicating;
            for my $id ( grep { $is_due{$_} } map { $_->{data} } $server->rows('XA RECOVER') ) {
                my $session = $server->connect;
                my $is_void = $is_orphan{$id} || $server->value("SELECT COUNT(*) FROM app.ledger WHERE id = $id");
                my $verb    = $is_void ? 'ROLLBACK' : 'COMMIT';
                $session->do($_) for 'SET sql_log_bin = 0', "XA $verb '$id'";
            }
        };
        try_on( $server, $end );
    }
    return;
}

1;
