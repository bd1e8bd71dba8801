package MasterHA::Operation::Rebuild::Copy::Backup;
use MasterHA::Class;
extends 'MasterHA::Operation::Rebuild::Copy';

use MasterHA::Error            qw(attempt fail);
use MasterHA::Host::SshOptions qw(login_options);
use MasterHA::Node::Shell      qw(shell_quoted);

# mariadb-backup on the donor's host. Its stream goes straight to the target's if it may log in there, and else through
# the manager, which is all that a failover needs.

use constant { F_SETPIPE_SZ => 1031, PIPE_SIZE => 1024 * 1024 };

sub fetch ( $self, $dir ) {
    my %sending = (
        bindir     => $self->donor->client_bindir,
        logins     => [ $self->_logins ],
        is_replica => $self->is_from_master ? 0 : 1
    );
    if ( $self->_reaches($dir) ) {
        my @ssh = (
            'ssh', $self->_ssh_arguments( shell_quoted( $self->record->get('tools')->{unpack}, '-x', '-C', $dir ) )
        );
        return $self->wait_for( $self->request_job( $self->donor, send_backup => { %sending, through => \@ssh } ) );
    }
    $self->log->info(
        'The host of the donor cannot log in to that of ' . $self->label . ', so the copy passes through this one.' );
    pipe my $reader, my $writer or fail("Cannot make a pipe: $!");
    fcntl $writer, F_SETPIPE_SZ, PIPE_SIZE;
    my @jobs = (
        $self->request_job( $self->donor,  send_backup    => \%sending,         into => $writer ),
        $self->request_job( $self->config, receive_backup => $self->_unpacking, from => $reader ),
    );
    close $_ or fail("Cannot close a pipe: $!") for $reader, $writer;
    return $self->wait_for(@jobs);
}

sub complete ($self) {
    $self->log->info('Applying the redo log to the copy.');
    return $self->target->call( prepare_backup => %{ $self->_unpacking } );
}

sub _unpacking ($self) {
    return { $self->target->files, tools => $self->record->get('tools') };
}

# Our account may be known only from some addresses. The last is ssh_user's own, which MariaDB gives to root and mysql.
sub _logins ($self) {
    my $donor  = $self->donor;
    my %ours   = ( user     => $donor->user, password => $donor->password );
    my %socket = ( protocol => 'socket', socket => $self->record->get('socket') );
    return { %ours, %socket }, { %ours, host => $donor->ip, port => $donor->port }, \%socket;
}

# The directory's name is new, so no other host has it.
sub _reaches ( $self, $dir ) {
    my ( $seconds, $login ) = ( $self->config->ssh_connection_timeout );
    my @arguments = $self->_ssh_arguments( shell_quoted( qw(ls -d), $dir ) );
    attempt {
        $login =
            $self->cluster->host( $self->donor )->call( try_ssh => { arguments => \@arguments, timeout => $seconds } );
    };
    return $login && $login->{ok} && $login->{output} =~ /^\Q$dir\E$/m;
}

sub _ssh_arguments ( $self, $command ) {
    return login_options( $self->config ), '--', $self->config->ssh_ip, $command;
}

1;
