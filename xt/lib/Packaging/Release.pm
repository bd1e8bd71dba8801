package Packaging::Release;
use v5.26;
use Moo;
use experimental 'signatures';

# One commit as a user gets it, and the roots that build it.

use File::Basename qw(basename);
use File::Path     qw(make_path remove_tree);
use File::Temp     ();
use Packaging::Root;
use Test::Cluster::Util qw(checkout);

has commit                         => ( is => 'ro', required => 1 );
has [qw(id archive builder tools)] => ( is => 'lazy' );

sub _build_id ($self) {
    return _git( 'rev-parse', '--verify', $self->commit . '^{commit}' ) =~ s/\s+\z//r;
}

sub _build_archive ($self) {
    my $archive = File::Temp->new;
    _git( 'archive', '--prefix=masterha/', "--output=$archive", $self->id );
    return $archive;
}

# What debian/control asks for, and no more.
sub _build_builder ($self) {
    my ($needs) = $self->text('debian/control') =~ /^Build-Depends:(.*?)^(?=\S)/ms;
    $needs = join q{ }, split q{ }, $needs =~ s/<!\w+>//gr;
    return Packaging::Root->minimal->prepared_by(
        "apt-get -q update && apt-get -q satisfy -y --no-install-recommends build-essential '$needs'");
}

sub _build_tools ($self) {
    return $self->builder->with_packages(qw(cpanminus cpio git lintian rpm rpmlint));
}

sub text ( $self, $path ) { return _git( 'show', $self->id . ":$path" ) }

sub files ( $self, @directories ) {
    return split /\n/, _git( qw(ls-tree -r --name-only), $self->id, '--', @directories );
}

sub version ($self) { return ( $self->text('lib/MasterHA.pm') =~ /\$VERSION = '(.+)'/ )[0] }

sub manager_commands ($self) {
    return map { basename($_) } $self->files('bin');
}

sub node_commands ($self) {
    return map { basename($_) } $self->files('node/bin');
}
sub commands ($self) { return $self->manager_commands, $self->node_commands }

# A copy of $root in which the ordinary user has the source, as ~/masterha.
sub unpacked_in ( $self, $root, %shares ) {
    my $copy = $root->copy(%shares);
    $copy->must( 'tar -x', as_user => 1, input => $self->archive->filename );
    return $copy;
}

# The directory of this commit's Debian packages. They are kept, so that one part can build them for the next.
sub debs ($self) {
    return -d $self->_deb_dir ? $self->_deb_dir : $self->build_debs('nocheck');
}

sub build_debs ( $self, $options = q{} ) {
    my $dir = $self->_deb_dir;
    make_path("$dir.new");
    my $root = $self->unpacked_in( $self->builder, '/packages' => "$dir.new" );
    $root->must( "cd masterha && DEB_BUILD_OPTIONS=$options dpkg-buildpackage --no-sign", as_user => 1 );
    $root->must('cp ~dba/masterha*_* /packages');
    remove_tree( grep { $_ ne "$dir.new" } glob '"' . Packaging::Root::home() . '/debs-*"' );
    rename "$dir.new", $dir or die "Cannot rename $dir.new: $!\n";
    return $dir;
}

sub _deb_dir ($self) { return Packaging::Root::home() . '/debs-' . $self->id }

sub _git (@arguments) {
    open my $git, '-|', 'git', '-C', checkout(), @arguments or die "Cannot run git: $!\n";
    my $output = do { local $/ = undef; <$git> };
    close $git or die "git @arguments failed\n";
    return $output;
}

1;
