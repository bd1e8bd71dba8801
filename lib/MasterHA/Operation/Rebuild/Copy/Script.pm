package MasterHA::Operation::Rebuild::Copy::Script;
use MasterHA::Class;
extends 'MasterHA::Operation::Rebuild::Copy';

use MasterHA::Error qw(fail);
use MasterHA::Hook::Process;
use MasterHA::Hook::Scripts qw(mask_passwords);
use MasterHA::Hook::Trace;
use Time::HiRes ();

# The user's rebuild_script, on the manager's host. A copy takes as long as it takes, so it has no time limit.

use constant { FOR_EVER => 9**9, POLL_SECONDS => 0.02 };

sub end_orphan ($self) {
    return $self->_trace->end_orphan
        && $self->log->warning('Ended a rebuild_script that an earlier run had left running.');
}

sub require_position ( $self, $copy ) {
    my $by_gtid = $self->record->get('channel')->{gtid};
    return if $copy->{position} || $by_gtid && defined $copy->{gtids};
    fail(     q{rebuild_script has not said where the copy stands. Let it write the master's binlog file and position}
            . ( $by_gtid ? ', or GTIDs,' : q{} )
            . ' into the file masterha_position in --target_dir' );
}

sub fetch ( $self, $dir ) {
    my ( $command, $donor ) = ( $self->config->rebuild_script, $self->donor );
    my @arguments = (
        _server( q{},      $self->config ),
        _server( 'donor_', $donor ),
        '--donor_is_master=' . ( $self->is_from_master ? 1 : 0 ),
        "--target_dir=$dir"
    );
    my %environment = (
        MASTERHA_APP            => $self->cluster->config->app,
        MASTERHA_CONF           => $self->cluster->config->path,
        MASTERHA_DONOR_USER     => $donor->user,
        MASTERHA_DONOR_PASSWORD => $donor->password,
    );
    $self->log->info( join q{ }, 'Executing rebuild_script:', mask_passwords($command), @arguments );
    my $log  = $self->log->handle;
    my $work = sub ($check) {
        my $result = MasterHA::Hook::Process->new(
            command       => $command,
            arguments     => \@arguments,
            environment   => \%environment,
            timeout       => FOR_EVER,
            in_background => 1,
            trace         => $self->_trace,
            map { $_ => $log } qw(stdout stderr),
        )->start->wait( sub () { $check->(); Time::HiRes::sleep(POLL_SECONDS) } );
        fail( 'rebuild_script ' . $result->text ) if !$result->is_ok;
    };
    return $self->wait_for( $self->job( $work, $log // () ) );
}

sub _trace ($self) {
    return MasterHA::Hook::Trace->new( path => $self->record->path('pid') );
}

sub _server ( $prefix, $config ) {
    return "--${prefix}host=" . $config->hostname,
        map { "--$prefix$_=" . $config->$_ } qw(ip port ssh_ip ssh_port ssh_user);
}

1;
