package MasterHA::Operation::Rebuild::Copy::Clone;
use MasterHA::Class;
extends 'MasterHA::Operation::Rebuild::Copy';

use MasterHA::Error qw(attempt error_kind error_text fail);
use MasterHA::Server::AdminWindow;
use MasterHA::Server::Clone;

# MySQL's clone plugin. The target's mysqld fetches the copy, and keeps its own data meanwhile.

use constant ADVICE => 'A clone needs BACKUP_ADMIN for our account, and on the donor for an account that '
    . q{may log in from the server's host: ours, or repl_user};

# It is known once the copy has been started.
sub require_position ( $self, $ ) { return }

sub end_orphan ($self) {
    $self->_lock_again;
    my $clone = $self->_clone( $self->config );
    return $clone->is_installed && $clone->end_orphan( $self->record->get('layout')->{clone_dir} );
}

sub bytes_copied ($self) {
    return $self->_clone( $self->config )->bytes_fetched;
}

sub fetch ( $self, $dir ) {
    $self->_install($_) for $self->config, $self->donor;
    return $self->wait_for( $self->job( sub ($check) { $self->_fetch( $dir, $check ) } ) );
}

sub _fetch ( $self, $path, $check ) {
    my ( $donor, @refusals ) = ( $self->donor );
    my %address =
        ( host => $donor->repl_host // ( $donor->ip =~ /:/ ? $donor->hostname : $donor->ip ), port => $donor->port );
    my @logins = (
        { user => $donor->user,                          password => $donor->password },
        { user => $self->record->get('channel')->{user}, password => $self->target->recorded('master')->repl_password }
    );
    for my $login (@logins) {
        my $clone = MasterHA::Server::Clone->new( server => $self->target->server->twin->connect );
        my %how   = ( donor => { %address, %$login }, dir => $path, requires_tls => $donor->requires_tls );
        my $error = attempt { $clone->fetch( %how, meanwhile => $check ) } or return;
        die $error if error_kind($error) ne 'sql' || $error !~ /Access denied|is not allowed to connect/;
        push @refusals, error_text($error);
    }
    fail( "$refusals[0]. " . ADVICE );
}

sub _install ( $self, $config ) {
    my $clone = $self->_clone($config);
    return if $clone->is_installed;
    my $window = MasterHA::Server::AdminWindow->on( $clone->server );
    $self->record->note( unlocked => $config->id, window => $window->facts ) if $window->is_needed;
    my $is_done = eval { $window->open; $clone->install; 1 };
    my $error   = $@;
    $self->_lock_again;
    return $self->log->info( $config->label . ': installed the clone plugin.' ) if $is_done;
    die $error                                                                  if error_kind($error) ne 'sql';
    fail( error_text($error) . '. Load the clone plugin there: plugin_load_add=mysql_clone.so' );
}

sub _lock_again ($self) {
    my $config = $self->cluster->server_config( $self->record->get('unlocked') // return ) // return;
    MasterHA::Server::AdminWindow->new( %{ $self->record->get('window') }, server => $self->cluster->server($config) )
        ->close;
    return $self->record->note( unlocked => undef );
}

sub _clone ( $self, $config ) {
    return MasterHA::Server::Clone->new( server => $self->cluster->server($config)->connect );
}

1;
